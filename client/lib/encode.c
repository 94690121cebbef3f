#include "client/lib/encode.h"

#include "client/lib/region.h"
#include "kernels/ops/signature_table.h"
#include "proto/released.h"

struct encoder {
    struct job_sink sink;
    bsk_client *client;
    struct arena *arena;
    Wire__Submit *submit;
    struct resource_ids *used;
    bool continues; /* the next call is not its job's first */
};

bool encode_tensor(struct arena *arena, const char *name, const bsk_tensor *tensor,
                   Wire__Tensor **message, uint64_t *bytes, struct error *error) {
    if (!tensor_measure_given(name, tensor, bytes, error))
        return false;
    struct {
        Wire__Tensor message;
        bsk_tensor tensor;
    } *copy = arena_alloc(arena, sizeof *copy);
    if (!copy)
        return fail_no_memory(error);
    copy->tensor = *tensor;
    copy->message = (Wire__Tensor){MESSAGE(tensor),
                                   .dtype = (Wire__Dtype)tensor->dtype,
                                   .n_shape = (size_t)tensor->rank,
                                   .shape = copy->tensor.shape,
                                   .n_stride = (size_t)tensor->rank,
                                   .stride = copy->tensor.stride};
    *message = &copy->message;
    return true;
}

static bool locate(const struct encoder *encoder, struct span span, Wire__Tensor *message,
                   struct error *error) {
    struct table *buffers = encoder->used ? &encoder->used->buffers : NULL;
    return region_locate(encoder->client, span, message, buffers, error) ||
           (buffers && region_register_implicit(encoder->client, span, error) &&
            region_locate(encoder->client, span, message, buffers, error));
}

static bool add_argument(const struct encoder *encoder, Wire__Call *call, const char *name,
                         Wire__Argument value, struct error *error) {
    Wire__Argument *argument = arena_alloc(encoder->arena, sizeof *argument);
    if (!argument)
        return fail_no_memory(error);
    *argument = value;
    argument->name = protocol_bytes(name);
    call->arguments[call->n_arguments++] = argument;
    return true;
}

#define ARGUMENT(CASE, member, value)                                                              \
    ((Wire__Argument){MESSAGE(argument), .value_case = WIRE__ARGUMENT__VALUE_##CASE,               \
                      .member = (value)})

static bool add_tensor(const struct encoder *encoder, Wire__Call *call, const struct field *field,
                       const bsk_tensor *tensor, struct error *error) {
    Wire__Tensor *message;
    uint64_t bytes;
    if (field->optional && tensor_is_absent(tensor))
        return true;
    if (!encode_tensor(encoder->arena, field->name, tensor, &message, &bytes, error))
        return false;
    if (bytes && !locate(encoder, (struct span){tensor->data, bytes}, message, error))
        return fail_within(error, "%s", field->name);
    return add_argument(encoder, call, field->name, ARGUMENT(TENSOR, tensor, message), error);
}

static bool add_weight(const struct encoder *encoder, Wire__Call *call, const struct field *field,
                       uint64_t handle, struct error *error) {
    return !handle ||
           ((!encoder->used || table_add_key(&encoder->used->weights, handle, error)) &&
            add_argument(encoder, call, field->name, ARGUMENT(WEIGHT, weight, handle), error));
}

/* Zeros are left out, so that a daemon need not know a field until a program uses it. */
static bool add_field(const struct encoder *encoder, Wire__Call *call, const struct field *field,
                      const void *value, struct error *error) {
    if (field->kind == FIELD_TENSOR)
        return add_tensor(encoder, call, field, value, error);
    if (field->kind == FIELD_WEIGHT)
        return add_weight(encoder, call, field, ((const bsk_weight *)value)->id, error);
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    if (bits && field->kind == FIELD_FLOAT)
        return add_argument(encoder, call, field->name,
                            ARGUMENT(NUMBER, number, *(const float *)value), error);
    if (bits && (field->kind == FIELD_COUNT || field->kind == FIELD_ACTIVATION))
        return add_argument(encoder, call, field->name, ARGUMENT(CHOICE, choice, bits), error);
    for (; bits; bits &= bits - 1)
        if (!add_argument(encoder, call, field->flags[__builtin_ctz(bits)],
                          ARGUMENT(FLAG, flag, true), error))
            return false;
    return true;
}

static bool add_call(struct job_sink *sink, const struct signature *signature, const bsk_job *job,
                     struct error *error) {
    struct encoder *encoder = CONTAINER_OF(sink, struct encoder, sink);
    struct {
        Wire__Job job;
        Wire__Call call;
        Wire__Argument *arguments[SIGNATURE_MOST_FIELDS + SIGNATURE_MOST_FLAGS];
    } *made = arena_alloc(encoder->arena, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    made->call =
        (Wire__Call){MESSAGE(call), protocol_bytes(signature->name), .arguments = made->arguments};
    made->job = (Wire__Job){MESSAGE(job), .has_continues = encoder->continues, .continues = true,
                            .op_case = WIRE__JOB__OP_CALL, .call = &made->call};
    encoder->submit->jobs[encoder->submit->n_jobs++] = &made->job;
    encoder->continues = true;
    for_each_field (field, signature)
        if (!add_field(encoder, &made->call, field, field_in(job, field), error))
            return false;
    return encoder->client->daemon_takes_calls ||
           released_from_call(&made->job, encoder->arena, error);
}

bool encode_jobs(bsk_client *client, struct arena *arena, const bsk_job *const *jobs, size_t count,
                 Wire__Submit *submit, struct resource_ids *used, struct error *error) {
    if (!client_check_jobs(client, jobs, count, error))
        return false;
    struct encoder encoder = {{add_call}, client, arena, submit, used};
    submit->jobs =
        (Wire__Job **)arena_alloc(arena, count * COMPOSITE_MOST_JOBS * sizeof(Wire__Job *));
    if (!submit->jobs)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        encoder.continues = false;
        if (!job_expand_any(jobs[i], &encoder.sink, error))
            return fail_within(error, "job %zu", i);
    }
    return true;
}
