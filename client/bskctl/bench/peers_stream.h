/* Times rounds on a stream, or in graphs on it. */
#pragma once

#include "client/bskctl/bench/timing.h"

/* A round is a kernel of the client's own, then a job, on one stream. */
struct rounds {
    const bsk_gemm *own, *job;
    bsk_client *client; /* runs the job as `plan`. With NULL, cuBLAS runs it */
    bsk_plan plan;
    int in_a_graph; /* how many are captured together; 0 for no graph */
};

bool time_stream_rounds(const struct rounds *rounds, struct timing *timing, struct error *error);
