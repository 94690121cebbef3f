#include "client/bskctl/bench/peers_graph.h"

#include "client/bskctl/bench/peers_cuda.h"
#include "verify/cuda.h"

#include <math.h>

enum { WORKSPACE_BYTES = 32 << 20 }; /* PyTorch's, on Hopper */

/* Made at the first use, and kept until the process ends. */
static struct {
    bool is_ready;
    cudaStream_t stream;
    cublasHandle_t cublas;
    void *workspace;
    cudaEvent_t events[2 * MOST_REPEATS + 1];
} shared;

/* Setting cuBLAS's stream resets its workspace, so that comes first. */
static bool prepare(struct error *error) {
    if (shared.is_ready)
        return true;
    bool ok = check_cuda(cudaStreamCreateWithFlags(&shared.stream, cudaStreamNonBlocking), error) &&
              check_cuda(cudaMalloc(&shared.workspace, WORKSPACE_BYTES), error) &&
              ((!cublasCreate(&shared.cublas) && !cublasSetStream(shared.cublas, shared.stream) &&
                !cublasSetWorkspace(shared.cublas, shared.workspace, WORKSPACE_BYTES)) ||
               fail(error, BSK_SYSTEM, "cannot start cuBLAS on a stream"));
    for (size_t i = 0; ok && i < COUNT_OF(shared.events); i++)
        ok = check_cuda(cudaEventCreate(&shared.events[i]), error);
    shared.is_ready = ok;
    return ok;
}

bool cublas_linear(const bsk_gemm *gemm, struct error *error) {
    return cublas_gemm(shared.cublas, gemm, error);
}

static size_t side_count(const struct graph_pair *pair) {
    return pair->contexts[1] ? 2 : 1;
}

/* The capture is ended even if the work fails. */
static bool capture(const struct graph_pair *pair, size_t side, long passes, cudaGraphExec_t *exec,
                    struct error *error) {
    cudaGraph_t graph = NULL;
    if (!check_cuda(cudaStreamBeginCapture(shared.stream, cudaStreamCaptureModeRelaxed), error))
        return false;
    bool ok = true;
    for (long pass = 0; ok && pass < passes; pass++)
        ok = pair->enqueue(pair->contexts[side], shared.stream, error);
    cudaError_t ended = cudaStreamEndCapture(shared.stream, &graph);
    ok = ok && check_cuda(ended, error) && check_cuda(cudaGraphInstantiate(exec, graph, 0), error);
    if (graph)
        cudaGraphDestroy(graph);
    return ok;
}

/* The first launch of each uploads it, and lets the host get ahead, so it is not timed. */
static bool replay(const cudaGraphExec_t *graphs, size_t sides, size_t replays,
                   struct error *error) {
    bool ok = true;
    for (size_t side = 0; ok && side < sides; side++)
        ok = check_cuda(cudaGraphLaunch(graphs[side], shared.stream), error);
    ok = ok && check_cuda(cudaEventRecord(shared.events[0], shared.stream), error);
    for (size_t i = 0; ok && i < sides * replays; i++)
        ok = check_cuda(cudaGraphLaunch(graphs[i % sides], shared.stream), error) &&
             check_cuda(cudaEventRecord(shared.events[i + 1], shared.stream), error);
    return ok && check_cuda(cudaStreamSynchronize(shared.stream), error);
}

static bool read_timing(size_t side, size_t sides, size_t replays, long passes,
                        struct timing *timing, struct error *error) {
    double seconds[MOST_REPEATS];
    for (size_t i = 0; i < replays; i++) {
        const cudaEvent_t *around = &shared.events[sides * i + side];
        float ms = 0;
        if (!check_cuda(cudaEventElapsedTime(&ms, around[0], around[1]), error))
            return false;
        seconds[i] = ms / 1e3 / (double)passes;
    }
    *timing = timing_of(seconds, replays);
    return true;
}

static bool time_passes(const struct graph_pair *pair, const long passes[2], size_t replays,
                        struct timing timings[2], struct error *error) {
    cudaGraphExec_t graphs[2] = {NULL, NULL};
    size_t sides = side_count(pair);
    bool ok = true;
    for (size_t side = 0; ok && side < sides; side++)
        ok = capture(pair, side, passes[side], &graphs[side], error);
    ok = ok && replay(graphs, sides, replays, error);
    for (size_t side = 0; ok && side < sides; side++)
        ok = read_timing(side, sides, replays, passes[side], &timings[side], error);
    for (size_t side = 0; side < sides; side++)
        if (graphs[side])
            cudaGraphExecDestroy(graphs[side]);
    return ok;
}

/* A pass outside any capture loads the kernels. A trial then shows how many a graph needs. */
bool time_graph_pair(const struct graph_pair *pair, struct timing timings[2], struct error *error) {
    long passes[2] = {1, 1};
    struct timing trial[2] = {0};
    bool ok = prepare(error);
    for (size_t side = 0; ok && side < side_count(pair); side++)
        ok = pair->enqueue(pair->contexts[side], shared.stream, error);
    if (!ok || !time_passes(pair, passes, 1, trial, error))
        return false;
    double us = fmax(pair->least_us, fmax(trial[0].us, trial[1].us));
    for (size_t side = 0; side < side_count(pair); side++)
        passes[side] = lround(fmax(us / fmax(trial[side].us, 1), 1));
    return time_passes(pair, passes, pair->replays, timings, error);
}
