/*
 * Maps a weight of bskd's, and multiplies by it on this program's own stream, with no hand-off.
 * The weight doubles a token.
 */
#include <cuda_runtime_api.h>

#include "example.h"

enum { WIDTH = 256, F16_ONE = 0x3C00, F16_TWO = 0x4000 };

int main(void) {
    static uint16_t doubling[WIDTH][WIDTH], token[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        doubling[i][i] = F16_TWO;
        token[i] = (uint16_t)(F16_ONE + i);
    }

    bsk_client *client;
    bsk_weight w;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(doubling, BSK_F16, WIDTH, WIDTH));
    check(bsk_connect(NULL, &client));
    check(bsk_weight_create(client, &spec, &w)); /* or bsk_weight_open(), for one that is loaded */
    check(bsk_weight_map(client, w));

    uint16_t *device; /* x, then y. They need no registration */
    cudaStream_t stream;
    check_cuda(cudaMalloc((void **)&device, 2 * sizeof token));
    check_cuda(cudaStreamCreate(&stream));
    bsk_gemm gemm = bsk_gemm_job(w, bsk_matrix(device, BSK_F16, 1, WIDTH),
                                 bsk_matrix(device + WIDTH, BSK_F16, 1, WIDTH));
    check_cuda(cudaMemcpyAsync(device, token, sizeof token, cudaMemcpyDefault, stream));
    check(bsk_enqueue_direct(client, (const bsk_job *[]){&gemm.job}, 1, stream));
    check_cuda(cudaMemcpyAsync(token, device + WIDTH, sizeof token, cudaMemcpyDefault, stream));
    check_cuda(cudaStreamSynchronize(stream));
    check(bsk_check(client));

    int wrong = 0;
    for (int i = 0; i < WIDTH; i++)
        wrong += token[i] != F16_TWO + i;
    printf("a direct GEMM: %d of %d outputs wrong\n", wrong, WIDTH);

    bsk_disconnect(client);
    check_cuda(cudaFree(device));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
