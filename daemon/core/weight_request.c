#include "daemon/core/weight_request.h"

#include "daemon/core/wire_tensor.h"

/* `message` may be NULL, for an absent tensor. */
static bool read_tensor(struct weight_request *wanted, const char *name,
                        const Wire__Tensor *message, bsk_tensor *tensor, uint64_t *offset,
                        struct error *error) {
    uint64_t end;
    if (!message)
        return true;
    if (message->buffer)
        return fail(error, BSK_UNSUPPORTED, "%s must lie in the request's memfd", name);
    if (!wire_tensor_read(name, message, tensor, &end, error))
        return false;
    if (end > wanted->file_bytes)
        wanted->file_bytes = end;
    *offset = message->offset;
    return true;
}

#define READ(owner, member)                                                                        \
    read_tensor(wanted, #member, (owner)->member, &wanted->source.member, &wanted->offsets.member, \
                error)

bool weight_request_read(const Wire__CreateWeight *message, struct weight_request *wanted,
                         struct error *error) {
    static const Wire__Blocks no_blocks;
    const Wire__Blocks *blocks = message->blocks ? message->blocks : &no_blocks;
    *wanted = (struct weight_request){
        .source = {(bsk_structure)message->structure, blocks->batch, blocks->rows, blocks->cols,
                   .type = {message->has_dtype ? (bsk_dtype)message->dtype : BSK_NO_DTYPE,
                            message->two_of_four},
                   .prune = message->prune, .stays_sparse = message->stays_sparse},
        .file_bytes = 1};
    if ((wanted->source.structure == BSK_BSR) != (message->blocks != NULL))
        return fail(error, BSK_INVALID, "a BSR weight has block indices, and a dense one has none");
    return READ(message, values) && READ(blocks, row_offsets) && READ(blocks, columns) &&
           READ(message, scales) && READ(message, block_scales) &&
           weight_source_check(&wanted->source, error);
}

struct weight_source weight_request_source(const struct weight_request *wanted, char *file) {
    struct weight_source source = wanted->source;
    source.values.data = file + wanted->offsets.values;
    source.row_offsets.data = file + wanted->offsets.row_offsets;
    source.columns.data = file + wanted->offsets.columns;
    source.scales.data = file + wanted->offsets.scales;
    source.block_scales.data = file + wanted->offsets.block_scales;
    return source;
}

/*
 * All but a plain dense matrix is read before its size on the device is known. Elements that share
 * memory take as long to read as those that do not, and even empty rows have tables.
 */
uint64_t weight_request_host_bytes(const struct weight_request *wanted) {
    const struct weight_source *source = &wanted->source;
    if (source->structure == BSK_DENSE && type_is_plain(source->type))
        return wanted->file_bytes;
    int64_t rows = source->batch * source->rows;
    int64_t tables = source_is_quantised_here(source) ? 5 * rows : rows / 4;
    uint64_t bytes = (uint64_t)(2 * tensor_elements(&source->values) + tables);
    return bytes > wanted->file_bytes ? bytes : wanted->file_bytes;
}
