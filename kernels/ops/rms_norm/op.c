#include "kernels/ops/op.h"
#include "kernels/ops/rms_norm/rms_norm.h"
#include "kernels/ops/rms_norm/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_rms_norm *norm = (const bsk_rms_norm *)given;
    struct rms_norm checked = {.gain = matrix_of(&norm->gain), .epsilon = norm->epsilon};
    (void)context;
    if (!rowwise_check(&norm->x, &norm->y, 1, &checked.rows, job, error))
        return false;
    if (norm->gain.rank && norm->gain.shape[0] != checked.rows.width)
        return fail(error, BSK_INVALID, "gain is %s, but y is %s; it needs one value a column",
                    tensor_shape(&norm->gain).text, tensor_shape(&norm->y).text);
    JOB_SET_PARAMETERS(job, checked);
    return check_epsilon(norm->epsilon, error);
}

static void run_token(const void *parameters, int64_t token) {
    const struct rms_norm *norm = parameters;
    const struct rowwise *rows = &norm->rows;
    double squares = 0;
    for (int64_t col = 0; col < rows->width; col++)
        squares += pow(rowwise_get(&rows->x, token, col), 2);
    float factor = (float)(1 / sqrt(squares / rows->width + norm->epsilon));
    for (int64_t col = 0; col < rows->width; col++) {
        float gain = norm->gain.data ? rowwise_get(&norm->gain, token, col) : 1;
        rowwise_set(&rows->y, token, col, rowwise_get(&rows->x, token, col) * factor * gain);
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *status) {
    (void)status;
    rowwise_run_cpu(launch, run_token);
}

const struct op rms_norm_op = {
    .signature = &rms_norm_signature,
    .label = "bsk rms norm",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = rms_norm_launch, .kernels = KERNEL_SETS(&rms_norm_kernels))};
