#include "kernels/kv_cache/paged.h"

enum { CHANNEL_UNIT = 8 }; /* which a kernel loads at a time */

static bool check_queries(const bsk_tensor *q, const bsk_tensor *cache, struct error *error) {
    const int64_t *shape = q->shape;
    if (max64(shape[0], shape[1]) > GEMM_MAX_LENGTH || shape[0] * shape[1] > GEMM_MAX_LENGTH ||
        shape[2] > PAGED_MOST_HEADS || shape[3] > PAGED_MOST_CHANNELS)
        return fail(error, BSK_LIMIT,
                    "q is %s; the limits are %d tokens in all, %d heads and %d channels",
                    tensor_shape(q).text, GEMM_MAX_LENGTH, PAGED_MOST_HEADS, PAGED_MOST_CHANNELS);
    if (!shape[2] || !shape[3] || shape[3] % CHANNEL_UNIT)
        return fail(error, BSK_INVALID,
                    "q is %s, but needs some heads, whose channels are a multiple of %d",
                    tensor_shape(q).text, CHANNEL_UNIT);
    return (cache->shape[2] && shape[2] % cache->shape[2] == 0 && cache->shape[3] == shape[3]) ||
           fail(error, BSK_INVALID,
                "q is %s and k_cache is %s; they need the same channels, and the cache's heads "
                "must divide q's",
                tensor_shape(q).text, tensor_shape(cache).text);
}

static bool check_cache(const struct operand *cache, float scale, bsk_dtype dtype,
                        struct error *error) {
    const bsk_tensor *tensor = &cache->tensor;
    if (!operand_expect(cache, DTYPE(dtype) | DTYPE(BSK_E4M3), 4, 4, error))
        return false;
    if (tensor->dtype == BSK_E4M3 ? !isnormal(scale) || scale < 0 : scale != 1)
        return fail(error, BSK_INVALID,
                    "%s has a scale of %g; that must be positive for FP8, and otherwise 1",
                    cache->name, scale);
    if (max64(tensor->shape[0], tensor->shape[1]) > INT32_MAX || !tensor->shape[1])
        return fail(
            error, BSK_INVALID,
            "%s is %s; it may have up to %d pages, of at least 1 and at most as many tokens",
            cache->name, tensor_shape(tensor).text, INT32_MAX);
    int64_t strides =
        tensor_stride(tensor, 4) | tensor_stride(tensor, 3) | tensor_stride(tensor, 2);
    uintptr_t alignment = tensor->dtype == BSK_E4M3 ? CHANNEL_UNIT : 2 * CHANNEL_UNIT;
    return (tensor_stride(tensor, 1) == 1 && strides % CHANNEL_UNIT == 0 &&
            (uintptr_t)tensor->data % alignment == 0) ||
           fail(error, BSK_UNSUPPORTED,
                "each head of %s must be contiguous, and start at a multiple of %d elements",
                cache->name, CHANNEL_UNIT);
}

static bool check_values(const struct paged_operands *operands, struct error *error) {
    const struct operand values = OPERAND(operands, v_cache);
    const bsk_tensor *keys = &operands->k_cache;
    return operand_expect_lengths(&values, keys->shape, "as k_cache is", error) &&
           operand_expect(&values, DTYPE(keys->dtype), 4, 4, error) &&
           check_cache(&values, operands->v_scale, operands->q.dtype, error);
}

bool paged_check(const struct paged_operands *operands, struct paged_cache *cache,
                 struct error *error) {
    const bsk_tensor *q = &operands->q;
    const bsk_tensor *keys = &operands->k_cache;
    const int64_t table[] = {q->shape[0], operands->page_table.shape[1]};
    if (!check_queries(q, keys, error) ||
        !check_cache(&OPERAND(operands, k_cache), operands->k_scale, q->dtype, error) ||
        (operands->v_cache.rank && !check_values(operands, error)) ||
        !operand_expect_lengths(&OPERAND(operands, page_table), table, "[batch, pages]", error) ||
        !operand_expect_lengths(&OPERAND(operands, lengths), q->shape, "[batch]", error))
        return false;
    *cache = (struct paged_cache){
        .k = {heads_of(keys), operands->k_scale},
        .v = {heads_of(&operands->v_cache), operands->v_scale},
        .page_table = matrix_of(&operands->page_table),
        .lengths = matrix_of(&operands->lengths),
        .pages = (int32_t)keys->shape[0],
        .page_size = (int32_t)keys->shape[1],
        .by_page_size = divisor_of(keys->shape[1]),
        .most_length = (int32_t)min64(min64(table[1], INT32_MAX) * keys->shape[1], GEMM_MAX_LENGTH),
        .kv_heads = (int32_t)keys->shape[2],
        .channels = (int32_t)q->shape[3],
        .batch = (int32_t)q->shape[0],
        .tokens = (int32_t)q->shape[1],
        .heads = (int32_t)q->shape[2],
    };
    return true;
}
