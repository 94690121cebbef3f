/* The protocol's constants, and decoding that is safe on hostile bytes. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/uuid.h"
#include "bsk.pb-c.h"

#include <sys/un.h>

/* Starts a message's initialiser: (Wire__Id){MESSAGE(id), .id = 3}. Other fields are zero. */
#define MESSAGE(type) .base = PROTOBUF_C_MESSAGE_INIT(&wire__##type##__descriptor)

/* A request or reply with this body: REPLY(ERROR, error, &message). */
#define REQUEST(CASE, field, body)                                                                 \
    ((Wire__Request){MESSAGE(request), .body_case = WIRE__REQUEST__BODY_##CASE, .field = (body)})
#define REPLY(CASE, field, body)                                                                   \
    ((Wire__Reply){MESSAGE(reply), .body_case = WIRE__REPLY__BODY_##CASE, .field = (body)})

enum {
    PROTOCOL_VERSION = 1,
    PROTOCOL_MAX_JOBS = 4096,    /* in one submission */
    PROTOCOL_MAX_TICKETS = 4096, /* unretired submissions that libbsk allows one client */
    PROTOCOL_MAX_NAME = 255,     /* bytes */
    PROTOCOL_MAX_FILES = 64,     /* of one model */
    PROTOCOL_MAX_MAPPINGS = 256, /* that one request describes or moves */
    PROTOCOL_IPC_HANDLE_BYTES = 64,
    PROTOCOL_DECODED_BYTES = 16 << 20, /* the cap for an arena that holds one message */
};

/* Fails if a model's file may not be so large. */
bool protocol_check_file_bytes(uint64_t bytes, struct error *error);

/* `path`, else $BSK_SOCKET, else the system's socket. */
bool protocol_address(const char *path, struct sockaddr_un *address, struct error *error);

const char *protocol_priority_name(bsk_priority priority);

/* The reverse, in any case. False if there is none. */
bool protocol_priority_named(const char *name, bsk_priority *priority);

/* The message lives in `arena`. */
void *protocol_decode(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size,
                      struct arena *arena, struct error *error);

/* Refuses a message with a field or enum value, at any depth, that this build does not know. */
bool protocol_check_known(const ProtobufCMessage *message, struct error *error);

static inline ProtobufCBinaryData protocol_bytes(const char *text) {
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

static inline bool protocol_bytes_equal(ProtobufCBinaryData bytes, const char *text) {
    return bytes.len == strlen(text) && (!bytes.len || !memcmp(bytes.data, text, bytes.len));
}

/* For messages: as much of the start of a client's bytes as is plain ASCII. */
struct printable {
    char text[UUID_TEXT_BYTES + 1];
};
struct printable protocol_printable(ProtobufCBinaryData bytes);

/* It points into `error`. */
static inline Wire__Error protocol_error(const struct error *error) {
    return (Wire__Error){MESSAGE(error), .code = error->code, .text = (char *)error->text};
}
