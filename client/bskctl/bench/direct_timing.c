#include "client/bskctl/bench/direct_timing.h"

#include "client/bskctl/bench/peers.h"

enum { USUAL_REPLAYS = 5, LEAST_GRAPH_US = 1000 };

static bool run_on_cpu(const void *context, struct error *error) {
    const struct graph_pair *pair = context;
    return pair->enqueue(pair->contexts[0], NULL, error);
}

bool time_direct(const struct bench *bench, enqueue_function *enqueue, const void *ours,
                 const void *peer, struct timing timings[2], struct error *error) {
    size_t replays =
        bench->options->value[OPTION_REPEATS] ? (size_t)bench->settings.repeats : USUAL_REPLAYS;
    const struct graph_pair pair = {
        enqueue, {ours, peer}, replays, bench->small ? 0 : LEAST_GRAPH_US};
    bool ok = bench->peers
                  ? bench->peers->graph_pair(&pair, timings, error)
                  : time_on_host((struct action){run_on_cpu, &pair}, replays, 0, timings, error);
    return ok && succeeded(bsk_check(bench->target.client), error);
}
