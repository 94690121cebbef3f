/* For the tests that call the CUDA runtime. */
#pragma once

#include "tests/support/daemon.h"
#include "verify/cuda.h"

#define assert_cuda(call) assert_works(check_cuda(call, &error))

static inline cudaStream_t new_stream(void) {
    cudaStream_t stream;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline void capture_begin(cudaStream_t stream) {
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

static inline cudaGraphExec_t capture_end(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t replayable;
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&replayable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    return replayable;
}

/* A graph that runs the plan so many times. */
static inline cudaGraphExec_t graph_of(bsk_client *client, bsk_plan plan, int times,
                                       cudaStream_t stream) {
    capture_begin(stream);
    for (int i = 0; i < times; i++)
        assert_ok(bsk_plan_enqueue(client, plan, stream));
    return capture_end(stream);
}

static inline void replay(cudaGraphExec_t graph, cudaStream_t stream) {
    assert_cuda(cudaGraphLaunch(graph, stream));
    assert_cuda(cudaStreamSynchronize(stream));
}
