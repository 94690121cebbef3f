#include "client/bskctl/bench/peers_stream.h"

#include "client/bskctl/bench/peers_cuda.h"
#include "verify/cuda.h"

enum { ROUNDS_A_WAIT = 128, WAITS = 11, WORKSPACE_BYTES = 1 << 20 };

struct runner {
    const struct rounds *rounds;
    cudaStream_t stream;
    cublasHandle_t cublas;
    void *workspace; /* or a capture would take in cuBLAS's allocations */
    cudaGraphExec_t graph;
};

static bool enqueue(const struct runner *runner, int count, struct error *error) {
    const struct rounds *rounds = runner->rounds;
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = cublas_gemm(runner->cublas, rounds->own, error) &&
             (rounds->client
                  ? succeeded(bsk_plan_enqueue(rounds->client, rounds->plan, runner->stream), error)
                  : cublas_gemm(runner->cublas, rounds->job, error));
    return ok;
}

static bool capture(struct runner *runner, struct error *error) {
    cudaGraph_t graph = NULL;
    bool ok =
        check_cuda(cudaStreamBeginCapture(runner->stream, cudaStreamCaptureModeGlobal), error) &&
        enqueue(runner, runner->rounds->in_a_graph, error) &&
        check_cuda(cudaStreamEndCapture(runner->stream, &graph), error) &&
        check_cuda(cudaGraphInstantiate(&runner->graph, graph, 0), error);
    if (graph)
        cudaGraphDestroy(graph);
    return ok;
}

static bool run_rounds(const void *context, struct error *error) {
    const struct runner *runner = context;
    const struct rounds *rounds = runner->rounds;
    bool ok = runner->graph || enqueue(runner, ROUNDS_A_WAIT, error);
    for (int done = 0; ok && runner->graph && done < ROUNDS_A_WAIT; done += rounds->in_a_graph)
        ok = check_cuda(cudaGraphLaunch(runner->graph, runner->stream), error);
    return ok && check_cuda(cudaStreamSynchronize(runner->stream), error) &&
           (!rounds->client || succeeded(bsk_check(rounds->client), error));
}

static bool prepare(struct runner *runner, struct error *error) {
    return check_cuda(cudaStreamCreateWithFlags(&runner->stream, cudaStreamNonBlocking), error) &&
           check_cuda(cudaMalloc(&runner->workspace, WORKSPACE_BYTES), error) &&
           cublas_open(&runner->cublas, error) &&
           ((!cublasSetStream(runner->cublas, runner->stream) &&
             !cublasSetWorkspace(runner->cublas, runner->workspace, WORKSPACE_BYTES)) ||
            fail(error, BSK_SYSTEM, "cannot give cuBLAS a stream")) &&
           run_rounds(runner, error) && (!runner->rounds->in_a_graph || capture(runner, error));
}

bool time_stream_rounds(const struct rounds *rounds, struct timing *timing, struct error *error) {
    struct runner runner = {rounds};
    struct timing all;
    bool ok = prepare(&runner, error) &&
              time_on_host((struct action){run_rounds, &runner}, WAITS, 0, &all, error);
    if (ok)
        *timing = (struct timing){all.us / ROUNDS_A_WAIT, all.spread};
    if (runner.graph)
        cudaGraphExecDestroy(runner.graph);
    if (runner.cublas)
        cublasDestroy(runner.cublas);
    if (runner.stream)
        cudaStreamDestroy(runner.stream);
    cudaFree(runner.workspace);
    return ok;
}
