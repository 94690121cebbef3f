#include "proto/released.h"

static const ProtobufCFieldDescriptor *field_named(const ProtobufCMessageDescriptor *type,
                                                   ProtobufCBinaryData name) {
    for (unsigned i = 0; i < type->n_fields; i++)
        if (protocol_bytes_equal(name, type->fields[i].name))
            return &type->fields[i];
    return NULL;
}

/* An argument's value and a field's have the same type, so they are copied as bytes. */
static struct value {
    Wire__Argument__ValueCase kind;
    size_t bytes;
} value_of(const ProtobufCFieldDescriptor *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return (struct value){WIRE__ARGUMENT__VALUE_TENSOR, sizeof(void *)};
    case PROTOBUF_C_TYPE_UINT64:
        return (struct value){WIRE__ARGUMENT__VALUE_WEIGHT, sizeof(uint64_t)};
    case PROTOBUF_C_TYPE_FLOAT: return (struct value){WIRE__ARGUMENT__VALUE_NUMBER, sizeof(float)};
    case PROTOBUF_C_TYPE_ENUM:
        return (struct value){WIRE__ARGUMENT__VALUE_CHOICE, sizeof(uint32_t)};
    default: return (struct value){WIRE__ARGUMENT__VALUE_FLAG, sizeof(protobuf_c_boolean)};
    }
}

const Wire__Call *released_to_call(const Wire__Job *job, struct released_call *room) {
    if (job->op_case == WIRE__JOB__OP__NOT_SET)
        return NULL;
    if (job->op_case == WIRE__JOB__OP_CALL)
        return job->call;
    const char *name =
        protobuf_c_message_descriptor_get_field(&wire__job__descriptor, job->op_case)->name;
    const ProtobufCMessage *message = (const void *)job->call; /* the cases share their place */
    const ProtobufCMessageDescriptor *type = message->descriptor;
    room->call = (Wire__Call){MESSAGE(call), protocol_bytes(name), .arguments = room->list};
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        Wire__Argument *argument = &room->arguments[room->call.n_arguments];
        *argument =
            (Wire__Argument){MESSAGE(argument), protocol_bytes(field->name), value_of(field).kind};
        memcpy(&argument->weight, (const char *)message + field->offset,
               value_of(field).bytes); /* or its default */
        if (argument->value_case != WIRE__ARGUMENT__VALUE_TENSOR || argument->tensor)
            room->list[room->call.n_arguments++] = argument;
    }
    return &room->call;
}

static bool fail_as_too_old(ProtobufCBinaryData name, struct error *error) {
    return fail(error, BSK_UNSUPPORTED,
                "the running daemon knows no %.*s; upgrade bskd and restart it", (int)name.len,
                (const char *)name.data);
}

static void mark_as_present(char *message, const ProtobufCFieldDescriptor *field) {
    if (field->quantifier_offset)
        *(protobuf_c_boolean *)(message + field->quantifier_offset) = true;
}

bool released_from_call(Wire__Job *job, struct arena *arena, struct error *error) {
    const Wire__Call *call = job->call;
    const ProtobufCFieldDescriptor *op = field_named(&wire__job__descriptor, call->op);
    if (!op)
        return fail_as_too_old(call->op, error);
    const ProtobufCMessageDescriptor *type = op->descriptor;
    char *message = arena_alloc(arena, type->sizeof_message);
    if (!message)
        return fail_no_memory(error);
    *(ProtobufCMessage *)message = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(type);
    for (unsigned i = 0; i < type->n_fields;
         i++) /* a call leaves out a 0, which need not be the default */
        if (type->fields[i].default_value)
            mark_as_present(message, &type->fields[i]);
    for (size_t i = 0; i < call->n_arguments; i++) {
        const ProtobufCFieldDescriptor *field = field_named(type, call->arguments[i]->name);
        if (!field)
            return fail_as_too_old(call->arguments[i]->name, error);
        memcpy(message + field->offset, &call->arguments[i]->weight, value_of(field).bytes);
        mark_as_present(message, field);
    }
    job->op_case = (Wire__Job__OpCase)op->id;
    job->call = (void *)message;
    return true;
}
