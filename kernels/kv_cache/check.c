#include "kernels/kv_cache/check.h"

enum { VECTOR_ALIGNMENT = 16 };

static int64_t width(const struct operand *operand) {
    return operand->tensor.shape[operand->tensor.rank - 1];
}

bool operand_expect_shape(const struct operand *operand, unsigned dtypes, int rank,
                          const int64_t *shape, const char *axes, struct error *error) {
    if (!operand_expect(operand, dtypes, rank, rank, error))
        return false;
    bsk_tensor wanted = operand->tensor;
    for (int axis = 0; axis < rank; axis++)
        wanted.shape[axis] = shape[axis] == ANY_LENGTH ? wanted.shape[axis] : shape[axis];
    return !memcmp(wanted.shape, operand->tensor.shape, sizeof wanted.shape) ||
           fail(error, BSK_INVALID, "%s is %s, but must be %s: %s", operand->name,
                tensor_shape(&operand->tensor).text, tensor_shape(&wanted).text, axes);
}

struct lines operand_lines(const struct operand *operand, int first, int count) {
    const bsk_tensor *tensor = &operand->tensor;
    struct lines lines = {tensor->data};
    for (int axis = 0; axis < count; axis++)
        lines.stride[first + axis] =
            tensor->shape[axis] > 1 ? tensor->stride[axis] * dtype_size(tensor->dtype) : 0;
    return lines;
}

bool read_vectors(const struct operand *operand, int first, struct lines *lines,
                  struct error *error) {
    int last = operand->tensor.rank - 1;
    *lines = operand_lines(operand, first, last);
    int64_t strides = lines->stride[0] | lines->stride[1] | lines->stride[2];
    return !lines->data ||
           (operand->tensor.stride[last] == 1 &&
            ((uintptr_t)lines->data | (uint64_t)strides) % VECTOR_ALIGNMENT == 0) ||
           fail(error, BSK_INVALID,
                "each of %s's vectors of channels must be contiguous, and aligned to %d bytes",
                operand->name, VECTOR_ALIGNMENT);
}

bool read_channels(const struct channels *given, int first, struct lines *latent,
                   struct lines *rope, struct error *error) {
    bool apart = given->rope.tensor.rank > 0;
    if (width(&given->latent) != (apart ? MLA_LATENT : MLA_CHANNELS))
        return fail(error, BSK_INVALID, "%s is %s, but needs %d channels, or %d beside %s",
                    given->latent.name, tensor_shape(&given->latent.tensor).text, MLA_CHANNELS,
                    MLA_LATENT, given->rope.name);
    if (!read_vectors(&given->latent, first, latent, error))
        return false;
    if (!apart) {
        *rope = *latent;
        rope->data = rope->data ? rope->data + (ptrdiff_t)2 * MLA_LATENT : NULL;
        return true;
    }
    bsk_tensor like = given->latent.tensor;
    like.shape[like.rank - 1] = MLA_ROPE;
    return operand_expect_shape(&given->rope, DTYPE(like.dtype), like.rank, like.shape,
                                "64 channels for each latent vector", error) &&
           read_vectors(&given->rope, first, rope, error);
}

static bool read_quantised(const struct channels *given, struct mla_cache *cache,
                           struct error *error) {
    int64_t bytes = width(&given->latent);
    bool is_nvfp4 = bytes == MLA_NVFP4_BYTES && given->latent.tensor.dtype == BSK_U8;
    if (given->rope.tensor.rank || (bytes != MLA_FP8_BYTES && !is_nvfp4))
        return fail(error, BSK_INVALID,
                    "a quantised cache is one tensor of %d bytes a token for FP8, in u8 or e4m3, "
                    "or of %d for NVFP4, in u8; this is %s %s",
                    MLA_FP8_BYTES, MLA_NVFP4_BYTES, dtype_name(given->latent.tensor.dtype),
                    tensor_shape(&given->latent.tensor).text);
    cache->format = bytes == MLA_FP8_BYTES ? MLA_FP8 : MLA_NVFP4;
    return read_vectors(&given->latent, 0, &cache->latent, error);
}

bool read_cache(const struct channels *given, bsk_dtype dtype, struct mla_cache *cache,
                struct error *error) {
    const bsk_tensor *tensor = &given->latent.tensor;
    if (!operand_expect(&given->latent, DTYPE(dtype) | DTYPE(BSK_U8) | DTYPE(BSK_E4M3), 3, 3,
                        error))
        return false;
    int64_t pages = tensor->shape[0];
    int64_t page_size = tensor->shape[1];
    if (page_size != 1 && (page_size == 0 || page_size % 16))
        return fail(error, BSK_UNSUPPORTED,
                    "cache is %s, but a page holds 1 token or a multiple of 16",
                    tensor_shape(tensor).text);
    if (max64(pages, 1) * page_size > INT32_MAX)
        return fail(error, BSK_LIMIT, "cache is %s; the limit is %d tokens",
                    tensor_shape(tensor).text, INT32_MAX);
    *cache =
        (struct mla_cache){MLA_16BIT, (int32_t)pages, (int32_t)page_size, divisor_of(page_size)};
    return tensor->dtype != dtype ? read_quantised(given, cache, error)
                                  : read_channels(given, 0, &cache->latent, &cache->rope, error);
}

bool read_table(const struct operand *page_table, const struct operand *lengths, int64_t batch,
                const struct mla_cache *cache, struct mla_table *table, struct error *error) {
    int64_t room = min64(page_table->tensor.shape[1], MLA_MAX_LENGTH) * cache->page_size;
    *table = (struct mla_table){operand_lines(page_table, 0, 2), operand_lines(lengths, 0, 1),
                                (int32_t)min64(room, MLA_MAX_LENGTH)};
    return operand_expect_shape(page_table, DTYPE(BSK_I32), 2, (int64_t[]){batch, ANY_LENGTH},
                                "batch, pages", error) &&
           operand_expect_shape(lengths, DTYPE(BSK_I32), 1, &batch, "batch", error);
}
