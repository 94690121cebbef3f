/* Times jobs in direct mode: back to back in a CUDA graph, or on a cpu daemon by the host's clock.
 */
#pragma once

#include "client/bskctl/bench/peers_graph.h"

/*
 * The times of one call of `enqueue` with `ours`, and then with `peer`. That may be NULL, and is
 * not used on a cpu daemon. It fails if a job did.
 */
bool time_direct(const struct bench *bench, enqueue_function *enqueue, const void *ours,
                 const void *peer, struct timing timings[2], struct error *error);
