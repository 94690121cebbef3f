/* Changes one number in a request, which byte-wise mutation seldom does without breaking it. */
#include "base/macros.h"
#include "proto/protocol.h"
#include "verify/random.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);

struct choice {
    struct random random;
    int64_t seen;
    void *number;
    size_t width;
};

static size_t width_of(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64: return 8;
    default: return 4;
    }
}

/* Every number in the message has the same chance. */
// NOLINTNEXTLINE(misc-no-recursion): no message contains itself.
static void choose_in(ProtobufCMessage *message, struct choice *choice) {
    for (unsigned f = 0; message && f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        char *at = (char *)message + field->offset;
        const void *quantifier = (char *)message + field->quantifier_offset;
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (field->type == PROTOBUF_C_TYPE_BYTES || (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
                                                     *(const uint32_t *)quantifier != field->id))
            continue;
        for (size_t i = 0; i < (repeated ? *(const size_t *)quantifier : 1); i++) {
            void *value = repeated ? *(char **)at + i * width_of(field->type) : at;
            if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
                choose_in(*(ProtobufCMessage **)value, choice);
            } else if (!random_below(&choice->random, ++choice->seen)) {
                choice->number = value;
                choice->width = width_of(field->type);
            }
        }
    }
}

static uint64_t changed(uint64_t number, struct random *random) {
    uint64_t nudge = (uint64_t)random_below(random, 5) - 2;
    const uint64_t kinds[] = {nudge, number + nudge, number + 16 * nudge,
                              number << random_below(random, 8),
                              (UINT64_C(1) << random_below(random, 64)) + nudge};
    return kinds[random_below(random, COUNT_OF(kinds))];
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    struct choice choice = {{seed}};
    struct error ignored;
    ProtobufCMessage *request =
        seed % 4 ? protocol_decode(&wire__request__descriptor, bytes, size, &arena, &ignored)
                 : NULL;
    choose_in(request, &choice);
    if (choice.number) {
        uint64_t number = 0;
        memcpy(&number, choice.number, choice.width);
        number = changed(number, &choice.random);
        memcpy(choice.number, &number, choice.width);
    }
    size = choice.number && protobuf_c_message_get_packed_size(request) <= room
               ? protobuf_c_message_pack(request, bytes)
               : LLVMFuzzerMutate(bytes, size, room);
    arena_free(&arena);
    return size;
}
