#include "proto/protocol.h"

#include <assert.h>
#include <bsk/jobs.h>
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/socket.h>

#define SAME(api, wire) static_assert((int)(api) == (int)(wire), #api " differs on the wire")
SAME(BSK_F16, WIRE__DTYPE__F16);
SAME(BSK_BF16, WIRE__DTYPE__BF16);
SAME(BSK_F32, WIRE__DTYPE__F32);
SAME(BSK_I32, WIRE__DTYPE__I32);
SAME(BSK_I64, WIRE__DTYPE__I64);
SAME(BSK_U8, WIRE__DTYPE__U8);
SAME(BSK_E4M3, WIRE__DTYPE__E4M3);
SAME(BSK_I8, WIRE__DTYPE__I8);
SAME(BSK_NVFP4, WIRE__DTYPE__NVFP4);
SAME(BSK_INT4, WIRE__DTYPE__INT4);
SAME(BSK_MXFP4, WIRE__DTYPE__MXFP4);
SAME(BSK_I8_A16, WIRE__DTYPE__I8_A16);
SAME(BSK_E4M3_A16, WIRE__DTYPE__E4M3_A16);
SAME(BSK_PRIORITY_LOW, WIRE__PRIORITY__LOW);
SAME(BSK_PRIORITY_NORMAL, WIRE__PRIORITY__NORMAL);
SAME(BSK_PRIORITY_HIGH, WIRE__PRIORITY__HIGH);
SAME(BSK_DENSE, WIRE__STRUCTURE__DENSE);
SAME(BSK_BSR, WIRE__STRUCTURE__BSR);
SAME(BSK_IDENTITY, WIRE__ACTIVATION__IDENTITY);
SAME(BSK_RELU, WIRE__ACTIVATION__RELU);
SAME(BSK_GELU_TANH, WIRE__ACTIVATION__GELU_TANH);
SAME(BSK_SILU, WIRE__ACTIVATION__SILU);

bool protocol_check_file_bytes(uint64_t bytes, struct error *error) {
    enum { MOST_GIB = 16 };
    return bytes <= (uint64_t)MOST_GIB << 30 ||
           fail(error, BSK_LIMIT, "a model's file has at most %d GiB, not %ju bytes", MOST_GIB,
                (uintmax_t)bytes);
}

bool protocol_address(const char *path, struct sockaddr_un *address, struct error *error) {
    if (!path || !*path)
        path = getenv("BSK_SOCKET");
    if (!path || !*path)
        path = "/run/bsk/bsk.sock";
    if (strlen(path) >= sizeof address->sun_path)
        return fail(error, BSK_INVALID, "the socket's path has %zu bytes; the limit is %zu",
                    strlen(path), sizeof address->sun_path - 1);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, strlen(path) + 1);
    return true;
}

const char *protocol_priority_name(bsk_priority priority) {
    return priority == BSK_PRIORITY_LOW ? "low" : priority == BSK_PRIORITY_HIGH ? "high" : "normal";
}

bool protocol_priority_named(const char *name, bsk_priority *priority) {
    for (bsk_priority each = BSK_PRIORITY_LOW; each <= BSK_PRIORITY_HIGH; each++) {
        if (!strcasecmp(name, protocol_priority_name(each))) {
            *priority = each;
            return true;
        }
    }
    return false;
}

struct printable protocol_printable(ProtobufCBinaryData bytes) {
    struct printable shown = {""};
    for (size_t i = 0; i < bytes.len && i + 1 < sizeof shown.text && isgraph(bytes.data[i]); i++)
        shown.text[i] = (char)bytes.data[i];
    return shown;
}

static void *allocate(void *arena, size_t bytes) {
    return arena_alloc(arena, bytes);
}

static void keep(void *arena, void *memory) {
    (void)arena;
    (void)memory;
}

void *protocol_decode(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size,
                      struct arena *arena, struct error *error) {
    ProtobufCAllocator allocator = {allocate, keep, arena};
    void *message = protobuf_c_message_unpack(type, &allocator, size, bytes);
    if (!message && arena->exhausted)
        error_set(error, BSK_LIMIT, "a %s of %zu bytes decodes to more than the limit of %zu",
                  type->short_name, size, arena->cap);
    else if (!message)
        error_set(error, BSK_PROTOCOL, "a frame of %zu bytes is not a valid %s", size,
                  type->short_name);
    return message;
}

/* How many values `field` has in `message`, and where they lie. Only for enums and messages. */
static size_t field_values(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                           const void **values) {
    const void *quantifier = (const char *)message + field->quantifier_offset;
    *values = (const char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *values = *(const void *const *)*values;
        return *(const size_t *)quantifier;
    }
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == field->id;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *(const void *const *)*values != NULL;
    return field->label == PROTOBUF_C_LABEL_REQUIRED || *(const protobuf_c_boolean *)quantifier;
}

// NOLINTNEXTLINE(misc-no-recursion): no message contains itself, so the schema bounds the depth.
bool protocol_check_known(const ProtobufCMessage *message, struct error *error) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (message->n_unknown_fields)
        return fail(error, BSK_UNSUPPORTED, "this daemon knows no field %u in %s; upgrade it",
                    message->unknown_fields[0].tag, type->short_name);
    for (unsigned f = 0; f < type->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &type->fields[f];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE && field->type != PROTOBUF_C_TYPE_ENUM)
            continue;
        const void *values;
        size_t count = field_values(message, field, &values);
        for (size_t i = 0; i < count; i++) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
                if (!protocol_check_known(((const ProtobufCMessage *const *)values)[i], error))
                    return false;
                continue;
            }
            int value = ((const int *)values)[i];
            if (!protobuf_c_enum_descriptor_get_value(field->descriptor, value))
                return fail(error, BSK_UNSUPPORTED, "this daemon knows no %s %d in %s", field->name,
                            value, type->short_name);
        }
    }
    return true;
}
