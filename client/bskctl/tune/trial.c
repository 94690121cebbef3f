#include "client/bskctl/tune/trial.h"

#include "client/bskctl/bench/timing.h"
#include "client/bskctl/tune/choices.h"

#include <math.h>

enum { CHECKED_TOKENS = 8 };

/* Each result is rounded once, and a BF16 rounding is up to 0.4%. */
static const double TOLERANCE = 0.01;

double trial_bytes(const bsk_weight_info *info, int64_t tokens) {
    return 2 * (double)tokens * (double)(info->cols + info->batch * info->rows);
}

static bsk_dtype y_dtype(const bsk_weight_info *info) {
    return dtype_is_half(info->dtype) ? info->dtype : BSK_BF16;
}

static bool make_y(const struct trial *trial, const bsk_weight_info *info, int64_t tokens,
                   struct guarded_tensor *y, struct error *error) {
    return guarded_create(trial->bench->target, y_dtype(info), 3,
                          (int64_t[]){info->batch, tokens, info->rows}, (struct placement){0}, y,
                          error);
}

bool trial_create(const struct bench *bench, bsk_weight weight, const bsk_weight_info *info,
                  int64_t tokens, struct trial *trial, struct error *error) {
    *trial = (struct trial){bench, weight};
    if (!guarded_create(bench->target, dtype_is_8_bit(info->dtype) ? info->dtype : y_dtype(info), 2,
                        (int64_t[]){tokens, info->cols}, (struct placement){0}, &trial->x, error) ||
        !make_y(trial, info, tokens, &trial->y, error) ||
        !make_y(trial, info, CHECKED_TOKENS, &trial->expected, error))
        return false;
    guarded_randomise(&trial->x, &(struct random){0});
    bsk_gemm few = bsk_gemm_job(
        weight, guarded_rows(&trial->x, tokens - CHECKED_TOKENS, CHECKED_TOKENS).shared,
        trial->expected.shared);
    return guarded_upload(&trial->x, error) && guarded_upload(&trial->expected, error) &&
           succeeded(bsk_run(bench->target.client, &few.job), error) &&
           guarded_refresh(&trial->expected, "y", error);
}

void trial_destroy(struct trial *trial) {
    guarded_destroy(&trial->x);
    guarded_destroy(&trial->y);
    guarded_destroy(&trial->expected);
}

/* The weight is the user's, so some results may rightly be infinite or NaN. */
static bool is_as_expected(const struct trial *trial, const struct guarded_tensor *y) {
    const int64_t *shape = trial->expected.host.shape;
    int64_t first = y->host.shape[1] - CHECKED_TOKENS;
    double difference = 0;
    double size = 0;
    for (int64_t line = 0; line < shape[0] * CHECKED_TOKENS; line++) {
        for (int64_t f = 0; f < shape[2]; f++) {
            double want =
                guarded_get(&trial->expected, 0, line / CHECKED_TOKENS, line % CHECKED_TOKENS, f);
            double got = guarded_get(y, 0, line / CHECKED_TOKENS, first + line % CHECKED_TOKENS, f);
            difference += isfinite(want) && !isinf(got) ? pow(got - want, 2) : 0;
            size += isfinite(want) ? want * want : 0;
        }
    }
    return difference <= TOLERANCE * TOLERANCE * size;
}

bool trial_time(const struct trial *trial, const char *candidate, double *us, struct error *error) {
    bsk_gemm gemm = bsk_gemm_job(trial->weight, trial->x.shared, trial->y.shared);
    struct timing timing = {0};
    struct guarded_tensor y = {0};
    bool ok = choices_force(trial->bench->target.client, trial->weight, candidate, error) &&
              guarded_upload(&trial->y, error) &&
              time_in_daemon(trial->bench, &gemm.job, &timing, error) &&
              guarded_download(&trial->y, "y", &y, error) &&
              (is_as_expected(trial, &y) ||
               fail(error, BSK_SYSTEM, "kernel \"%s\" gave a wrong result", candidate));
    guarded_destroy(&y);
    *us = timing.us;
    return ok;
}
