#include "kernels/ops/op.h"
#include "kernels/ops/sample/sample.h"
#include "kernels/ops/sample/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_sample *asked = (const bsk_sample *)given;
    const bsk_tensor *logits = &asked->logits;
    struct sample sample = {.counters = matrix_of(&asked->counters),
                            .temperature = asked->temperature,
                            .top_p = asked->top_p,
                            .seed = asked->seed};
    (void)context;
    if (!logits->shape[1])
        return fail(error, BSK_INVALID, "logits is %s, which leaves no id to choose",
                    tensor_shape(logits).text);
    if (!isfinite(asked->temperature) || asked->temperature < 0 ||
        !(asked->top_p > 0 && asked->top_p <= 1))
        return fail(error, BSK_INVALID,
                    "temperature is %g and top_p %g; the first must be finite and not negative, "
                    "and the second above 0 and at most 1",
                    asked->temperature, asked->top_p);
    if (!operand_expect_lengths(&OPERAND(asked, ids), logits->shape, "[tokens]", error) ||
        !operand_expect_lengths(&OPERAND(asked, counters), logits->shape, "[tokens]", error) ||
        !rowwise_check(logits, logits, 1, &sample.rows, job, error))
        return false;
    sample.rows.y = matrix_of(&asked->ids);
    sample.top_k = (int32_t)min64(asked->top_k ? asked->top_k : INT32_MAX, sample.rows.width);
    job->may_fault = job->ends_step = true;
    JOB_SET_PARAMETERS(job, sample);
    return true;
}

const struct op sample_op = {
    .signature = &sample_signature,
    .label = "bsk sample",
    .check = check,
    .run_cpu = sample_cpu,
    WITH_CUDA(.launch = sample_launch, .kernels = KERNEL_SETS(&sample_kernels))};
