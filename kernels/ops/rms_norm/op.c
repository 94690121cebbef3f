#include "kernels/ops/op.h"
#include "kernels/ops/rms_norm/rms_norm.h"
#include "kernels/ops/rms_norm/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_rms_norm *norm = (const bsk_rms_norm *)given;
    struct rms_norm checked = {.gain = matrix_of(&norm->gain),
                               .bias = matrix_of(&norm->bias),
                               .epsilon = norm->epsilon,
                               .is_centred = (norm->flags & BSK_NORM_CENTRED) != 0};
    const struct operand vectors[] = {OPERAND(norm, gain), OPERAND(norm, bias)};
    (void)context;
    if (!rowwise_check(&norm->x, &norm->y, 1, &checked.rows, job, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(vectors); i++)
        if (vectors[i].tensor.rank && vectors[i].tensor.shape[0] != checked.rows.width)
            return fail(error, BSK_INVALID, "%s is %s, but y is %s; it needs one value a column",
                        vectors[i].name, tensor_shape(&vectors[i].tensor).text,
                        tensor_shape(&norm->y).text);
    job->merge.shape = rms_norm_shifts(&checked);
    JOB_SET_PARAMETERS(job, checked);
    return check_epsilon(norm->epsilon, error);
}

static void run_token(const void *parameters, int32_t token, struct kernel_status *status) {
    (void)status;
    const struct rms_norm *norm = parameters;
    const struct rowwise *rows = &norm->rows;
    double sum = 0;
    double squares = 0;
    for (int64_t col = 0; norm->is_centred && col < rows->width; col++)
        sum += rowwise_get(&rows->x, token, col);
    float mean = (float)(sum / rows->width);
    for (int64_t col = 0; col < rows->width; col++)
        squares += pow(rowwise_get(&rows->x, token, col) - mean, 2);
    float factor = (float)(1 / sqrt(squares / rows->width + norm->epsilon));
    for (int64_t col = 0; col < rows->width; col++) {
        float gain = norm->gain.data ? rowwise_get(&norm->gain, token, col) : 1;
        float value = (rowwise_get(&rows->x, token, col) - mean) * factor * gain;
        rowwise_set(&rows->y, token, col,
                    norm->bias.data ? value + rowwise_get(&norm->bias, token, col) : value);
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}

const struct op rms_norm_op = {
    .signature = &rms_norm_signature,
    .label = "bsk rms norm",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = rms_norm_launch, .kernels = KERNEL_SETS(&rms_norm_kernels))};
