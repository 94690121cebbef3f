#include "kernels/ops/op_table.h"

#include "kernels/ops/table.h"

#define NOTHING(name)
#define DECLARE(name) extern const struct op name##_op;
OPERATIONS(DECLARE, NOTHING)

#define ADDRESS(name) &name##_op,
const struct op *const ops[] = {OPERATIONS(ADDRESS, NOTHING) NULL};

static bool check_tensor(const struct field *field, const bsk_tensor *tensor, struct error *error) {
    uint64_t bytes;
    if (!tensor->rank)
        return field->optional || fail(error, BSK_INVALID, "%s is missing", field->name);
    if (!tensor_measure(tensor, &bytes, error))
        return fail_within(error, "%s", field->name);
    if ((uintptr_t)tensor->data & (unsigned)(dtype_size(tensor->dtype) - 1))
        return fail(error, BSK_INVALID, "%s is misaligned for %s", field->name,
                    dtype_name(tensor->dtype));
    return operand_expect(&(struct operand){field->name, *tensor}, field->dtypes, field->least_rank,
                          field->most_rank, error);
}

static bool check_field(const struct field *field, const bsk_job *job, struct error *error) {
    if (field->kind == FIELD_TENSOR)
        return check_tensor(field, field_in(job, field), error);
    if (field->kind != FIELD_ACTIVATION)
        return true;
    uint32_t activation = *(const uint32_t *)field_in(job, field);
    return activation <= BSK_SILU ||
           fail(error, BSK_UNSUPPORTED, "bsk " BSK_VERSION " knows no activation %u", activation);
}

static bool is_written(const struct signature *signature, const bsk_job *job,
                       const struct field *output) {
    for_each_field (field, signature)
        if (field->kind == FIELD_FLAGS &&
            *(const uint32_t *)field_in(job, field) & output->input_with)
            return false;
    return true;
}

static bool check_output(const struct signature *signature, const bsk_job *job,
                         const struct field *output, struct error *error) {
    const bsk_tensor *tensor = field_in(job, output);
    if (!tensor_is_injective(tensor))
        return fail(error, BSK_INVALID, "%s overlaps itself: an output's strides must nest",
                    output->name);
    for_each_field (other, signature)
        if (other->kind == FIELD_TENSOR && other != output &&
            !(other->interleaves && output->interleaves) &&
            tensors_overlap(tensor, field_in(job, other)))
            return fail(error, BSK_INVALID, "%s overlaps %s: an output needs memory of its own",
                        output->name, other->name);
    return true;
}

bool job_check(const struct signature *signature, const bsk_job *given,
               struct check_context *context, struct job *job, struct error *error) {
    const struct op *const *op = ops;
    while (*op && (*op)->signature != signature)
        op++;
    if (!*op)
        return fail(error, BSK_INVALID, "%s must be given as the jobs that it stands for",
                    signature->name);
    for_each_field (field, signature)
        if (!check_field(field, given, error))
            return false;
    for_each_field (field, signature)
        if (field->output && is_written(signature, given, field) &&
            !check_output(signature, given, field, error))
            return false;
    *job = (struct job){.op = *op};
    return (*op)->check(given, context, job, error);
}

void launch_on_cpu(const struct launch *launch, struct kernel_status *status) {
    memset(status, 0, (size_t)launch->count * sizeof *status);
    if (launch->jobs[0]->parts)
        launch->jobs[0]->op->run_cpu(launch, status);
}
