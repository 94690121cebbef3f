/* A job that has passed its checks, and a launch of some of them. */
#pragma once

#include "kernels/common/card.h"
#include "kernels/common/limits.h"
#include "kernels/common/matrix.h"

#include <stdalign.h>

struct gpu_context;
struct kernel_set;
struct kernel_status;

/* What a whole job takes, at the least. */
struct cost {
    double flops, bytes;
    int64_t wave;        /* the parts that fill a large card */
    double shared_bytes; /* of its weights: the most that merged jobs read between them. Or 0 */
};

/* Jobs of one operation can share a launch if these are equal, and they have few tokens in all. */
struct merge_key {
    int32_t tokens; /* 0 if the job cannot merge. This member need not be equal */
    bsk_dtype dtype;
    const void *weight, *second_weight; /* that they would read just once, or NULL */
    uint64_t shape;                     /* whatever else the operation needs them to agree on */
};

enum { JOB_PARAMETER_BYTES = 544 };

/*
 * A checked job, which cannot make a kernel access memory out of bounds. Its work is divided into
 * parts. Any range of them can be launched on its own, and gives the same bits.
 */
struct job {
    const struct op *op;
    int64_t parts;  /* 0: there is nothing to do */
    int64_t tokens; /* if its parts are tokens: see job_divide_tokens() */
    struct cost cost;
    struct merge_key merge;
    bool may_fault;   /* it reads indices from the client's memory, so it can fail as it runs */
    bool is_awaited;  /* the jobs after it are launched only once it has succeeded */
    bool stops_early; /* only the device knows its size, so its kernel ends a time slice itself */
    bool ends_step;   /* it chooses the next tokens */
    uint64_t cohort;  /* if it starts a decoding step: its weight's id */

    /* The caller of job_check() sets these two. */
    size_t number; /* as its client counts them */
    bool on_host;  /* some operand lies in host memory */

    alignas(16) char parameters[JOB_PARAMETER_BYTES]; /* a struct of the operation's */
};

/* For a job that treats each token on its own. A part is as many tokens as can merge. */
static inline void job_divide_tokens(struct job *job, int64_t tokens) {
    job->tokens = tokens;
    job->parts = ceil_div(tokens, GEMM_FEW_TOKENS);
    job->merge.tokens = job->parts == 1 ? (int32_t)tokens : 0;
}

enum { TOKEN_WAVE = 8 }; /* of those parts */

/* Those that some parts of such a job have. */
static inline struct range tokens_of_parts(const struct job *job, struct range parts) {
    return (struct range){parts.begin * GEMM_FEW_TOKENS,
                          min64(parts.end * GEMM_FEW_TOKENS, job->tokens)};
}

static inline void *job_parameters(const struct job *job) {
    return (void *)job->parameters;
}

#define JOB_SET_PARAMETERS(job, value)                                                             \
    do {                                                                                           \
        _Static_assert(sizeof(value) <= JOB_PARAMETER_BYTES, "the parameters fit");                \
        memcpy((job)->parameters, &(value), sizeof(value));                                        \
    } while (0)

struct launch {
    const struct job *jobs[MERGED_JOBS]; /* several only if their merge keys allow it */
    int count;
    struct range parts; /* of each */
    bool whole;         /* it is the job's only launch, so it may not stop early */
};

static inline struct launch whole_launch(const struct job *job) {
    return (struct launch){{job}, 1, {0, job->parts}, true};
}
