/* A client of high priority with one small job, which shows how long such a job has to wait. */
#pragma once

#include "client/bskctl/bench/timing.h"

struct urgent {
    struct bench bench;
    struct gemm_problem problem;
    bsk_plan plan;
};

/* Its job has 16 tokens, and a square weight of this side. Destroy it even on failure. */
bool urgent_create(const struct bench *bench, int64_t side, struct urgent *urgent,
                   struct error *error);
void urgent_destroy(struct urgent *urgent);

/* Runs the job many times, at random moments, and checks it. */
bool urgent_time(const struct urgent *urgent, size_t rounds, struct timing *timing,
                 struct error *error);
