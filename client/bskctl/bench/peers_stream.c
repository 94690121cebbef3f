#include "client/bskctl/bench/peers_stream.h"

#include "client/bskctl/bench/peers_cuda.h"
#include "verify/cuda.h"

enum { ROUNDS_A_WAIT = 128, WAITS = 11, WORKSPACE_BYTES = 1 << 20 };

struct player {
    const struct rounds *rounds;
    cudaStream_t stream;
    cublasHandle_t cublas;
    void *workspace; /* or a capture would take in cuBLAS's allocations */
    cudaGraphExec_t graph;
};

static bool enqueue(const struct player *player, int count, struct error *error) {
    const struct rounds *rounds = player->rounds;
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = cublas_gemm(player->cublas, rounds->own, error) &&
             (rounds->client
                  ? succeeded(bsk_plan_enqueue(rounds->client, rounds->plan, player->stream), error)
                  : cublas_gemm(player->cublas, rounds->job, error));
    return ok;
}

static bool capture(struct player *player, struct error *error) {
    cudaGraph_t graph = NULL;
    bool ok =
        check_cuda(cudaStreamBeginCapture(player->stream, cudaStreamCaptureModeGlobal), error) &&
        enqueue(player, player->rounds->in_a_graph, error) &&
        check_cuda(cudaStreamEndCapture(player->stream, &graph), error) &&
        check_cuda(cudaGraphInstantiate(&player->graph, graph, 0), error);
    if (graph)
        cudaGraphDestroy(graph);
    return ok;
}

static bool play(const void *context, struct error *error) {
    const struct player *player = context;
    const struct rounds *rounds = player->rounds;
    bool ok = player->graph || enqueue(player, ROUNDS_A_WAIT, error);
    for (int done = 0; ok && player->graph && done < ROUNDS_A_WAIT; done += rounds->in_a_graph)
        ok = check_cuda(cudaGraphLaunch(player->graph, player->stream), error);
    return ok && check_cuda(cudaStreamSynchronize(player->stream), error) &&
           (!rounds->client || succeeded(bsk_check(rounds->client), error));
}

static bool prepare(struct player *player, struct error *error) {
    return check_cuda(cudaStreamCreateWithFlags(&player->stream, cudaStreamNonBlocking), error) &&
           check_cuda(cudaMalloc(&player->workspace, WORKSPACE_BYTES), error) &&
           cublas_open(&player->cublas, error) &&
           ((!cublasSetStream(player->cublas, player->stream) &&
             !cublasSetWorkspace(player->cublas, player->workspace, WORKSPACE_BYTES)) ||
            fail(error, BSK_SYSTEM, "cannot give cuBLAS a stream")) &&
           play(player, error) && (!player->rounds->in_a_graph || capture(player, error));
}

bool time_stream_rounds(const struct rounds *rounds, struct timing *timing, struct error *error) {
    struct player player = {rounds};
    struct timing all;
    bool ok = prepare(&player, error) &&
              time_on_host((struct action){play, &player}, WAITS, 0, &all, error);
    if (ok)
        *timing = (struct timing){all.us / ROUNDS_A_WAIT, all.spread};
    if (player.graph)
        cudaGraphExecDestroy(player.graph);
    if (player.cublas)
        cublasDestroy(player.cublas);
    if (player.stream)
        cudaStreamDestroy(player.stream);
    cudaFree(player.workspace);
    return ok;
}
