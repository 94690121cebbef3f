/* What a decode should give, a row at a time in FP64, with a softmax of two passes. */
#include "verify/mla_reference.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

struct row {
    int64_t sequence, token, head;
};

struct attention {
    double out[LATENT], lse;
};

/* Of the row's `index`th token, or -1. */
static int64_t slot_of(const struct mla_problem *problem, struct row row, int64_t index) {
    return problem->shape.list
               ? (int64_t)guarded_get(&problem->indices, 0, row.sequence, row.token, index)
               : mla_problem_slot(problem, row.sequence, index);
}

static int64_t tokens_seen(const struct mla_problem *problem, struct row row) {
    int64_t later = problem->shape.sees_all ? 0 : problem->shape.tokens - 1 - row.token;
    int64_t length = (int64_t)guarded_get(&problem->lengths, 0, 0, 0, row.sequence);
    return problem->shape.list ? problem->shape.list : max64(length - later, 0);
}

static void read_token(const struct mla_problem *problem, bool stored, int64_t slot,
                       double *values) {
    int64_t page = slot / problem->shape.page_size;
    int64_t place = slot % problem->shape.page_size;
    if (stored && problem->quantised.host.rank)
        token_decode(problem->shape.cache, guarded_at(&problem->quantised, 0, page, place, 0),
                     values);
    else
        channels_read(&problem->plain, 0, page, place, values);
}

/* `stored` chooses the cache that the job reads, over the one that it was quantised from. */
static bool attend(const struct mla_problem *problem, bool stored, struct row row,
                   struct attention *result, struct error *error) {
    int64_t listed = tokens_seen(problem, row);
    int64_t seen = 0;
    struct {
        int64_t slot;
        double logit;
    } *tokens = calloc((size_t)listed + 1, sizeof *tokens);
    if (!tokens)
        return fail_no_memory(error);
    for (int64_t i = 0; i < listed; i++) {
        tokens[seen].slot = slot_of(problem, row, i);
        seen += tokens[seen].slot >= 0;
    }
    double q[CHANNELS];
    double values[CHANNELS];
    double top = -INFINITY;
    double total = 0;
    channels_read(&problem->q, row.sequence, row.token, row.head, q);
    for (int64_t t = 0; t < seen; t++) {
        double sums[4] = {0};
        read_token(problem, stored, tokens[t].slot, values);
        for (int c = 0; c < CHANNELS; c += 4)
            for (int i = 0; i < 4; i++)
                sums[i] += q[c + i] * values[c + i];
        tokens[t].logit = (sums[0] + sums[1] + sums[2] + sums[3]) * problem->job.scale;
        top = fmax(top, tokens[t].logit);
    }
    for (int64_t t = 0; t < seen; t++)
        total += exp(tokens[t].logit - top);
    *result = (struct attention){.lse = top + log(total)};
    for (int64_t t = 0; t < seen; t++) {
        double weight = exp(tokens[t].logit - result->lse);
        read_token(problem, stored, tokens[t].slot, values);
        for (int c = 0; c < LATENT; c++)
            result->out[c] += weight * values[c];
    }
    free(tokens);
    return true;
}

struct distance {
    double difference, reference; /* sums of squares */
};

static void widen(struct distance *distance, double got, double want) {
    distance->difference += (got - want) * (got - want);
    distance->reference += want * want;
}

static double relative(struct distance distance) {
    return distance.difference == 0 ? 0 : sqrt(distance.difference / distance.reference);
}

struct comparison {
    const struct mla_problem *problem;
    struct guarded_tensor out, lse;
    bool measures_storage;
    struct distance arithmetic, storage;
};

/* The output as a whole must be this near. One row may meet two full roundings, so twice as far. */
static double tolerance(const struct mla_problem *problem) {
    return problem->shape.dtype == BSK_BF16 ? 5e-3 : 1e-3;
}

static bool check_row(struct comparison *comparison, struct row row, struct error *error) {
    const struct mla_problem *problem = comparison->problem;
    struct attention want;
    struct attention unquantised;
    struct distance distance = {0};
    if (!attend(problem, true, row, &want, error) ||
        (comparison->measures_storage && !attend(problem, false, row, &unquantised, error)))
        return false;
    for (int c = 0; c < LATENT; c++) {
        double got = guarded_get(&comparison->out, row.sequence, row.token, row.head, c);
        widen(&distance, got, want.out[c]);
        widen(&comparison->arithmetic, got, want.out[c]);
        if (comparison->measures_storage)
            widen(&comparison->storage, want.out[c], unquantised.out[c]);
    }
    double lse = problem->shape.no_lse
                     ? want.lse
                     : guarded_get(&comparison->lse, 0, row.sequence, row.head, row.token);
    bool lse_is_near =
        isinf(want.lse) ? lse == want.lse : fabs(lse - want.lse) <= 1e-3 + 1e-5 * fabs(want.lse);
    return (lse_is_near && relative(distance) <= 2 * tolerance(problem)) ||
           fail(error, BSK_SYSTEM,
                "sequence %" PRId64 ", token %" PRId64 ", head %" PRId64
                " is off by %.3g; its lse is %.8g and should be %.8g",
                row.sequence, row.token, row.head, relative(distance), lse, want.lse);
}

/* One row at random from each run of `sample_stride`. */
static bool check_rows(struct comparison *comparison, int64_t effort, struct error *error) {
    const struct mla_case *shape = &comparison->problem->shape;
    int64_t sequence_rows = shape->tokens * shape->heads;
    int64_t rows = shape->batch * sequence_rows;
    int64_t sample_stride = 1 + sequence_rows * comparison->problem->cached_tokens / effort;
    struct random random = {0};
    for (int64_t first = 0; first < rows; first += sample_stride) {
        int64_t i = first + random_below(&random, min64(sample_stride, rows - first));
        if (!check_row(
                comparison,
                (struct row){i / sequence_rows, i / shape->heads % shape->tokens, i % shape->heads},
                error))
            return false;
    }
    return relative(comparison->arithmetic) < tolerance(comparison->problem) ||
           fail(error, BSK_SYSTEM, "the output is off by %.3g", relative(comparison->arithmetic));
}

bool mla_problem_check(const struct mla_problem *problem, int64_t effort, struct mla_errors *errors,
                       struct error *error) {
    struct comparison comparison = {problem,
                                    .measures_storage = errors && problem->quantised.host.rank};
    bool ok =
        guarded_download(&problem->out, "out", &comparison.out, error) &&
        (problem->shape.no_lse || guarded_download(&problem->lse, "lse", &comparison.lse, error)) &&
        (guarded_is_written(&comparison.out) ||
         fail(error, BSK_SYSTEM, "some of out is not a number")) &&
        check_rows(&comparison, effort, error) && guarded_upload(&problem->out, error) &&
        guarded_upload(&problem->lse, error);
    if (ok && errors)
        *errors =
            (struct mla_errors){relative(comparison.arithmetic), relative(comparison.storage)};
    guarded_destroy(&comparison.out);
    guarded_destroy(&comparison.lse);
    return ok;
}
