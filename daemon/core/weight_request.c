#include "daemon/core/weight_request.h"

#include "daemon/core/wire_tensor.h"

/* `message` may be NULL, for an absent tensor. */
static bool read_tensor(struct weight_request *wanted, const char *name, bool in_buffer,
                        const Wire__Tensor *message, bsk_tensor *tensor, uint64_t *offset,
                        struct error *error) {
    uint64_t end;
    if (!message)
        return true;
    if ((message->buffer != 0) != in_buffer)
        return fail(error, BSK_UNSUPPORTED, "%s must lie in %s", name,
                    in_buffer ? "a buffer, as the values do" : "the request's memfd");
    if (in_buffer)
        return refs_add_tensor(&wanted->refs, name, message, tensor, error);
    if (!wire_tensor_read(name, message, tensor, &end, error))
        return false;
    if (end > wanted->file_bytes)
        wanted->file_bytes = end;
    *offset = message->offset;
    return true;
}

#define READ(owner, member, in_buffer)                                                             \
    read_tensor(wanted, #member, in_buffer, (owner)->member, &wanted->source.member,               \
                &wanted->offsets.member, error)

bool weight_request_read(const struct session *session, const Wire__CreateWeight *message,
                         struct weight_request *wanted, struct error *error) {
    static const Wire__Blocks no_blocks;
    const Wire__Blocks *blocks = message->blocks ? message->blocks : &no_blocks;
    *wanted = (struct weight_request){
        .source = {(bsk_structure)message->structure, blocks->batch, blocks->rows, blocks->cols,
                   .type = {message->has_dtype ? (bsk_dtype)message->dtype : BSK_NO_DTYPE,
                            message->two_of_four, .zero_points = message->asymmetric},
                   .group_size = message->group_size, .prune = message->prune,
                   .stays_sparse = message->stays_sparse || message->store_sparse,
                   .drops_zeros = message->store_sparse && !message->blocks,
                   .becomes_dense = message->store_dense},
        .file_bytes = 1,
        .refs.session = session};
    bool in_buffer = message->values->buffer != 0;
    bool codes_in_buffer = in_buffer && message->values->dtype == WIRE__DTYPE__U8;
    if ((wanted->source.structure == BSK_BSR) != (message->blocks != NULL))
        return fail(error, BSK_INVALID, "a BSR weight has block indices, and a dense one has none");
    if (in_buffer && wanted->source.drops_zeros)
        return fail(
            error, BSK_UNSUPPORTED,
            "only the host finds a matrix's zeros, so values must lie in the request's memfd");
    return READ(message, values, in_buffer) && READ(blocks, row_offsets, false) &&
           READ(blocks, columns, false) && READ(message, scales, false) &&
           READ(message, block_scales, codes_in_buffer) &&
           READ(message, zero_points, codes_in_buffer) &&
           weight_source_check(&wanted->source, error);
}

struct weight_source weight_request_source(const struct weight_request *wanted, char *file) {
    struct weight_source source = wanted->source;
#define PLACE(member)                                                                              \
    (source.member.data = source.member.data ? source.member.data : file + wanted->offsets.member)
    PLACE(values), PLACE(row_offsets), PLACE(columns), PLACE(scales), PLACE(block_scales);
    PLACE(zero_points);
    return source;
}

/*
 * All but a plain dense matrix is read before its size on the device is known. Elements that share
 * memory take as long to read as those that do not, and even empty rows have tables.
 */
uint64_t weight_request_host_bytes(const struct weight_request *wanted) {
    const struct weight_source *source = &wanted->source;
    if (source->structure == BSK_DENSE && type_is_plain(source->type) && !source->drops_zeros)
        return wanted->file_bytes;
    int64_t rows = source->batch * source->rows;
    int64_t tables = source_is_scanned(source) || source->drops_zeros ? 9 * rows : rows / 4;
    uint64_t bytes = (uint64_t)(2 * tensor_elements(&source->values) + tables);
    return bytes > wanted->file_bytes ? bytes : wanted->file_bytes;
}
