/*
 * Hands bskd operands that are already on the GPU, with no copy, and checks the product.
 * The weight exchanges the two halves of each token, so y should be x with its halves exchanged.
 */
#include <cuda_runtime_api.h>

#include "example.h"

enum { TOKENS = 1024, BLOCK = 128, WIDTH = 2 * BLOCK, COUNT = TOKENS * WIDTH, F16_ONE = 0x3C00 };

int main(void) {
    static uint16_t x[COUNT], y[COUNT], identities[2][BLOCK][BLOCK];
    for (int i = 0; i < COUNT; i++)
        x[i] = (uint16_t)(F16_ONE + i % 4099);
    for (int i = 0; i < BLOCK; i++)
        identities[0][i][i] = identities[1][i][i] = F16_ONE;

    uint16_t *device; /* x, then y */
    check_cuda(cudaMalloc((void **)&device, sizeof x + sizeof y));
    check_cuda(cudaMemcpy(device, x, sizeof x, cudaMemcpyHostToDevice));
    check_cuda(cudaDeviceSynchronize()); /* the daemon knows nothing of our streams */

    bsk_client *client;
    check(bsk_connect(NULL, &client));
    check(bsk_register(client, device));

    bsk_weight w;
    bsk_weight_spec spec =
        bsk_bsr_spec(WIDTH, WIDTH, bsk_vector((int32_t[]){0, 1, 2}, BSK_I32, 3),
                     bsk_vector((int32_t[]){1, 0}, BSK_I32, 2),
                     bsk_array(identities, BSK_F16, 3, (int64_t[]){2, BLOCK, BLOCK}));
    check(bsk_weight_create(client, &spec, &w));

    bsk_gemm gemm = bsk_gemm_job(w, bsk_matrix(device, BSK_F16, TOKENS, WIDTH),
                                 bsk_matrix(device + COUNT, BSK_F16, TOKENS, WIDTH));
    bsk_ticket ticket;
    check(bsk_submit(client, (const bsk_job *[]){&gemm.job}, 1, NULL, &ticket));
    check(bsk_wait(client, ticket, BSK_FOREVER));

    check_cuda(cudaMemcpy(y, device + COUNT, sizeof y, cudaMemcpyDeviceToHost));
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += y[i] != x[i ^ BLOCK];
    printf("sparse GEMM in device memory: %d of %d outputs wrong\n", wrong, COUNT);

    bsk_disconnect(client); /* before the memory is freed */
    check_cuda(cudaFree(device));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
