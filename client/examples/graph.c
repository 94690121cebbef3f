/*
 * Puts a job of bskd's in a CUDA graph, between two of this program's own copies, and replays it on
 * new data. The weight reverses a token.
 */
#include <cuda_runtime_api.h>

#include "example.h"

enum { WIDTH = 256, BYTES = WIDTH * sizeof(uint16_t), STEPS = 100, F16_ONE = 0x3C00 };

int main(void) {
    static uint16_t reversal[WIDTH][WIDTH];
    for (int i = 0; i < WIDTH; i++)
        reversal[i][WIDTH - 1 - i] = F16_ONE;

    bsk_client *client;
    bsk_weight w;
    uint16_t *x, *y, *token;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(reversal, BSK_F16, WIDTH, WIDTH));
    check(bsk_connect(NULL, &client));
    check(bsk_weight_create(client, &spec, &w));
    check(bsk_alloc(client, BSK_MEMORY_DEVICE, BYTES, (void **)&x));
    check(bsk_alloc(client, BSK_MEMORY_DEVICE, BYTES, (void **)&y));
    check_cuda(cudaMallocHost((void **)&token, BYTES));

    bsk_plan plan;
    bsk_gemm gemm =
        bsk_gemm_job(w, bsk_matrix(x, BSK_F16, 1, WIDTH), bsk_matrix(y, BSK_F16, 1, WIDTH));
    check(bsk_plan_create(client, (const bsk_job *[]){&gemm.job}, 1, &plan));

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t step;
    check_cuda(cudaStreamCreate(&stream));
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    check_cuda(cudaMemcpyAsync(x, token, BYTES, cudaMemcpyDefault, stream));
    check(bsk_plan_enqueue(client, plan, stream));
    check_cuda(cudaMemcpyAsync(token, y, BYTES, cudaMemcpyDefault, stream));
    check_cuda(cudaStreamEndCapture(stream, &graph));
    check_cuda(cudaGraphInstantiate(&step, graph, 0));

    int wrong = 0;
    for (int n = 0; n < STEPS; n++) {
        for (int i = 0; i < WIDTH; i++)
            token[i] = (uint16_t)(F16_ONE + n + i);
        check_cuda(cudaGraphLaunch(step, stream));
        check_cuda(cudaStreamSynchronize(stream));
        check(bsk_check(client));
        for (int i = 0; i < WIDTH; i++)
            wrong += token[WIDTH - 1 - i] != F16_ONE + n + i;
    }
    printf("a plan in a CUDA graph: %d of %d outputs wrong\n", wrong, STEPS * WIDTH);

    bsk_disconnect(client);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
