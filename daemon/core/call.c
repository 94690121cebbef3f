#include "daemon/core/call.h"

#include "kernels/ops/op_table.h"
#include "kernels/ops/signature_table.h"
#include "proto/released.h"

struct checker {
    struct check_context context;
    struct resource_refs *refs;
};

static bool find_weight(struct check_context *context, bsk_weight id, struct bound_weight *weight,
                        struct error *error) {
    struct handle *handle;
    if (!refs_add_weight(CONTAINER_OF(context, struct checker, context)->refs, id.id, &handle,
                         error))
        return false;
    *weight = (struct bound_weight){&handle->weight->packed, &handle->tuning, handle->weight->id};
    return true;
}

static bool fail_as_unknown(const char *what, ProtobufCBinaryData name, struct error *error) {
    return fail(error, BSK_UNSUPPORTED, "this daemon knows no %s \"%s\"; upgrade it", what,
                protocol_printable(name).text);
}

/* Where an argument goes. */
struct place {
    const struct field *field; /* NULL if there is none */
    uint32_t flag;
};

static struct place place_named(const struct signature *signature, ProtobufCBinaryData name) {
    for_each_field (field, signature) {
        if (field->kind != FIELD_FLAGS && protocol_bytes_equal(name, field->name))
            return (struct place){field};
        for (size_t bit = 0; bit < COUNT_OF(field->flags); bit++)
            if (field->flags[bit] && protocol_bytes_equal(name, field->flags[bit]))
                return (struct place){field, 1U << bit};
    }
    return (struct place){0};
}

static bool read_value(struct resource_refs *refs, const Wire__Argument *argument,
                       struct place place, bsk_job *job, struct error *error) {
    static const Wire__Argument__ValueCase cases[] = {
        [FIELD_TENSOR] = WIRE__ARGUMENT__VALUE_TENSOR,
        [FIELD_WEIGHT] = WIRE__ARGUMENT__VALUE_WEIGHT,
        [FIELD_FLOAT] = WIRE__ARGUMENT__VALUE_NUMBER,
        [FIELD_COUNT] = WIRE__ARGUMENT__VALUE_CHOICE,
        [FIELD_ACTIVATION] = WIRE__ARGUMENT__VALUE_CHOICE,
        [FIELD_FLAGS] = WIRE__ARGUMENT__VALUE_FLAG};
    void *to = field_in(job, place.field);
    if (argument->value_case != cases[place.field->kind])
        return fail(error, BSK_PROTOCOL, "%s has the wrong kind of value",
                    protocol_printable(argument->name).text);
    switch (place.field->kind) {
    case FIELD_TENSOR: return refs_add_tensor(refs, place.field->name, argument->tensor, to, error);
    case FIELD_WEIGHT: ((bsk_weight *)to)->id = argument->weight; break;
    case FIELD_FLOAT: *(float *)to = argument->number; break;
    case FIELD_COUNT:
    case FIELD_ACTIVATION: *(uint32_t *)to = argument->choice; break;
    default: *(uint32_t *)to |= argument->flag ? place.flag : 0;
    }
    return true;
}

static bool read_arguments(struct resource_refs *refs, const Wire__Call *call,
                           const struct signature *signature, bsk_job *job, struct error *error) {
    uint32_t seen[SIGNATURE_MOST_FIELDS] = {0}; /* for flags, a bit each */
    memset(job, 0, signature->type.size);
    for (size_t i = 0; i < call->n_arguments; i++) {
        const Wire__Argument *argument = call->arguments[i];
        struct place place = place_named(signature, argument->name);
        if (!place.field)
            return fail_as_unknown("argument", argument->name, error);
        uint32_t *mark = &seen[place.field - signature->fields];
        uint32_t bit = place.flag ? place.flag : 1;
        if (*mark & bit)
            return fail(error, BSK_PROTOCOL, "%s is given twice",
                        protocol_printable(argument->name).text);
        *mark |= bit;
        if (!read_value(refs, argument, place, job, error))
            return false;
    }
    return true;
}

bool call_check(struct resource_refs *refs, const Wire__Job *message, struct job *job,
                struct error *error) {
    struct released_call room;
    union any_job given;
    const Wire__Call *call = released_to_call(message, &room);
    if (!call)
        return fail(error, BSK_PROTOCOL, "it has no operation");
    const struct signature *signature = signature_named((const char *)call->op.data, call->op.len);
    if (!signature || signature->expand)
        return fail_as_unknown("operation", call->op, error);
    struct checker checker = {{refs->session->device->hardware->card, find_weight}, refs};
    return read_arguments(refs, call, signature, &given.job, error) &&
           job_check(signature, &given.job, &checker.context, job, error);
}
