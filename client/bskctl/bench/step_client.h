/* One client of `bench step`: a connection with a sequence of its own, and the plan of its step. */
#pragma once

#include "client/bskctl/bench/step_model.h"

enum { STEP_PAGE_SIZE = 16, STEP_MOST_JOBS = 512 };

enum step_tensor {
    STEP_TOKEN, /* in host memory. A step replaces it with the next */
    STEP_RESIDUAL,
    STEP_NORMED,
    STEP_QKV,
    STEP_ATTENDED,
    STEP_GATE_UP,
    STEP_INNER,
    STEP_LOGITS,
    STEP_GAINS, /* a row for each norm */
    STEP_COS_SIN,
    STEP_CACHES, /* the pages of each block's keys, and then of its values */
    STEP_PAGE_TABLE,
    STEP_LENGTH, /* which does not grow, so a step's result depends on its token alone */
    STEP_TENSORS
};

struct step_job {
    union {
        bsk_job job;
        bsk_embedding embedding;
        bsk_rms_norm norm;
        bsk_gemm gemm;
        bsk_rope_append append;
        bsk_gqa_decode decode;
        bsk_gate gate;
        bsk_sample sample;
    };
    enum step_tensor from, to;
    int64_t index; /* of its weight, its row of the gains, or its block */
};

struct step_client {
    const struct step_model *model;
    struct memory_target target;
    struct guarded_tensor tensors[STEP_TENSORS];
    bsk_weight weights[MOST_WEIGHTS];
    struct step_job jobs[STEP_MOST_JOBS];
    size_t job_count;
    bsk_plan plan;
};

/* It must be zeros. Destroy it even on failure. */
bool step_client_create(const struct step_model *model, uint64_t seed, struct step_client *client,
                        struct error *error);
void step_client_destroy(struct step_client *client);

static inline int32_t *step_token(const struct step_client *client) {
    return client->tensors[STEP_TOKEN].shared.data;
}

/* A view of a block's keys, or of its values. */
struct guarded_tensor step_cache(const struct step_client *client, int64_t block, bool values);
