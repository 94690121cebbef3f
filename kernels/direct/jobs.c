#include "kernels/direct/jobs.h"

#include "kernels/ops/op_table.h"
#include "kernels/ops/signature_table.h"

#include <inttypes.h>
#include <stdlib.h>

struct checker {
    struct job_sink sink;
    struct check_context context;
    struct direct_device *device;
    struct direct_program program;
    size_t number; /* of the caller's job */
};

static bool use_weight(struct checker *checker, bsk_weight handle, struct mapped_weight **weight,
                       struct error *error) {
    struct table *used = &checker->program.weights;
    *weight = table_find(used, handle.id);
    if (*weight)
        return true;
    *weight = mapped_weights_use(&checker->device->weights, handle.id);
    if (!*weight)
        return fail(error, BSK_NOT_FOUND,
                    "this connection has not mapped a weight handle %" PRIu64
                    "; bsk_weight_map() does that",
                    handle.id);
    if (table_insert(used, handle.id, *weight, error))
        return true;
    (*weight)->users--;
    return false;
}

static bool find_weight(struct check_context *context, bsk_weight handle,
                        struct bound_weight *bound, struct error *error) {
    struct mapped_weight *weight;
    if (!use_weight(CONTAINER_OF(context, struct checker, context), handle, &weight, error))
        return false;
    *bound = (struct bound_weight){&weight->packed, &weight->tuning, handle.id};
    return true;
}

static bool check_operand(struct direct_device *device, const struct field *field,
                          const bsk_tensor *tensor, struct error *error) {
    uint64_t bytes;
    return (field->optional && tensor_is_absent(tensor)) ||
           (tensor_measure_given(field->name, tensor, &bytes, error) &&
            (!bytes || !device->backend->check_operand ||
             device->backend->check_operand(device, tensor->data, bytes, error) ||
             fail_within(error, "%s", field->name)));
}

static bool check_job(struct job_sink *sink, const struct signature *signature,
                      const bsk_job *given, struct error *error) {
    struct checker *checker = CONTAINER_OF(sink, struct checker, sink);
    struct job *job = &checker->program.jobs[checker->program.count++];
    for_each_field (field, signature)
        if (field->kind == FIELD_TENSOR &&
            !check_operand(checker->device, field, field_in(given, field), error))
            return false;
    if (!job_check(signature, given, &checker->context, job, error))
        return false;
    job->number = checker->number;
    return true;
}

static bool use_weights_of_job(struct job_sink *sink, const struct signature *signature,
                               const bsk_job *given, struct error *error) {
    struct mapped_weight *weight;
    for_each_field (field, signature) {
        const bsk_weight *handle = field_in(given, field);
        if (field->kind == FIELD_WEIGHT && handle->id &&
            !use_weight(CONTAINER_OF(sink, struct checker, sink), *handle, &weight, error))
            return false;
    }
    return true;
}

static bool visit_jobs(struct checker *checker, const bsk_job *const *jobs, size_t count,
                       struct error *error) {
    for (checker->number = 0; checker->number < count; checker->number++)
        if (!job_expand_any(jobs[checker->number], &checker->sink, error))
            return fail_within(error, "job %zu", checker->number);
    return true;
}

bool direct_has_weights_for(struct direct_device *device, const bsk_job *const *jobs,
                            size_t count) {
    struct checker checker = {{use_weights_of_job}, .device = device};
    struct error ignored;
    bool has_them = visit_jobs(&checker, jobs, count, &ignored) && checker.program.weights.count;
    mapped_weights_put_back(&checker.program.weights);
    return has_them;
}

bool direct_enqueue(struct direct_device *device, const bsk_job *const *jobs, size_t count,
                    const struct direct_stream *stream, struct error *error) {
    struct checker checker = {{check_job},
                              {device->card, find_weight},
                              device,
                              {malloc(count * COMPOSITE_MOST_JOBS * sizeof(struct job))}};
    pthread_rwlock_rdlock(&device->weights.in_place);
    bool ok = (checker.program.jobs || fail_no_memory(error)) &&
              visit_jobs(&checker, jobs, count, error) &&
              device->backend->launch(device, &checker.program, stream, error);
    mapped_weights_put_back(&checker.program.weights);
    pthread_rwlock_unlock(&device->weights.in_place);
    free(checker.program.jobs);
    return ok;
}
