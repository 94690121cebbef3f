/*
 * Multiplies by a block-sparse weight through bskd, and checks the product. It needs no CUDA:
 * its operands are in shared host memory. device_memory.c does the same from cudaMalloc().
 */
#include "example.h"

enum { TOKENS = 64, FEATURES = 256, DEPTH = 512, BLOCK = 128, BLOCKS = 3 };

/* Small whole numbers are exact in BF16, which is the top half of a float. */
static uint16_t bf16(int value) {
    union {
        float number;
        uint32_t bits;
    } as = {(float)value};
    return (uint16_t)(as.bits >> 16);
}

static int w_at(int feature, int k) {
    return (feature + 3 * k) % 7 - 3;
}

static int x_at(int token, int k) {
    return (token * k) % 5 - 2;
}

int main(void) {
    bsk_client *client;
    check(bsk_connect(NULL, &client));

    /* W has blocks in columns 0 and 3 of its first block row, and in column 1 of its second. */
    const int32_t row_offsets[] = {0, 2, 3};
    const int32_t columns[BLOCKS] = {0, 3, 1};
    static uint16_t values[BLOCKS][BLOCK][BLOCK];
    for (int b = 0; b < BLOCKS; b++)
        for (int i = 0; i < BLOCK * BLOCK; i++)
            values[b][i / BLOCK][i % BLOCK] = bf16(w_at(i / BLOCK, columns[b] * BLOCK + i % BLOCK));
    bsk_weight_spec spec = bsk_bsr_spec(
        FEATURES, DEPTH, bsk_vector(row_offsets, BSK_I32, 3), bsk_vector(columns, BSK_I32, BLOCKS),
        bsk_array(values, BSK_BF16, 3, (int64_t[]){BLOCKS, BLOCK, BLOCK}));
    bsk_weight w;
    check(bsk_weight_create(client, &spec, &w));

    uint16_t *x;
    float *y;
    check(bsk_alloc(client, BSK_MEMORY_HOST, sizeof *x * TOKENS * DEPTH, (void **)&x));
    check(bsk_alloc(client, BSK_MEMORY_HOST, sizeof *y * TOKENS * FEATURES, (void **)&y));
    for (int i = 0; i < TOKENS * DEPTH; i++)
        x[i] = bf16(x_at(i / DEPTH, i % DEPTH));

    bsk_gemm gemm = bsk_gemm_job(w, bsk_matrix(x, BSK_BF16, TOKENS, DEPTH),
                                 bsk_matrix(y, BSK_F32, TOKENS, FEATURES));
    check(bsk_run(client, &gemm.job));

    int wrong = 0;
    for (int i = 0; i < TOKENS * FEATURES; i++) {
        int row = i % FEATURES / BLOCK;
        int sum = 0;
        for (int b = row_offsets[row]; b < row_offsets[row + 1]; b++)
            for (int k = columns[b] * BLOCK; k < (columns[b] + 1) * BLOCK; k++)
                sum += x_at(i / FEATURES, k) * w_at(i % BLOCK, k);
        wrong += y[i] != (float)sum;
    }
    bsk_info info = {.size = sizeof info};
    check(bsk_get_info(client, &info));
    printf("sparse GEMM on %s: %d of %d outputs wrong\n", info.device_name, wrong,
           TOKENS * FEATURES);
    bsk_disconnect(client);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
