/* MLA's checks. The indices stay in the client's memory, so the kernels bound those themselves. */
#include "daemon/core/check.h"

#include <inttypes.h>
#include <math.h>

enum { VECTOR_ALIGNMENT = 16, ANY = -1 };

/* 576 channels: all in `latent`, or with 64 of them in `rope`. */
struct channels {
    struct operand latent, rope;
};

static int64_t width(const struct operand *operand) {
    return operand->tensor.shape[operand->tensor.rank - 1];
}

/* `axes` names them for the message. */
static bool expect_shape(const struct operand *operand, unsigned dtypes, int rank,
                         const int64_t *shape, const char *axes, struct error *error) {
    if (!operand_expect(operand, dtypes, rank, rank, error))
        return false;
    bsk_tensor wanted = operand->tensor;
    for (int axis = 0; axis < rank; axis++)
        wanted.shape[axis] = shape[axis] == ANY ? wanted.shape[axis] : shape[axis];
    return !memcmp(wanted.shape, operand->tensor.shape, sizeof wanted.shape) ||
           fail(error, BSK_INVALID, "%s is %s, but must be %s: %s", operand->name,
                tensor_shape(&operand->tensor).text, tensor_shape(&wanted).text, axes);
}

/* Its first `count` axes become indices `first` and on. */
static struct lines as_lines(const struct operand *operand, int first, int count) {
    const bsk_tensor *tensor = &operand->tensor;
    struct lines lines = {tensor->data};
    for (int axis = 0; axis < count; axis++)
        lines.stride[first + axis] =
            tensor->shape[axis] > 1 ? tensor->stride[axis] * dtype_size(tensor->dtype) : 0;
    return lines;
}

static bool as_vectors(const struct operand *operand, int first, struct lines *lines,
                       struct error *error) {
    int last = operand->tensor.rank - 1;
    *lines = as_lines(operand, first, last);
    int64_t strides = lines->stride[0] | lines->stride[1] | lines->stride[2];
    return !lines->data ||
           (operand->tensor.stride[last] == 1 &&
            ((uintptr_t)lines->data | (uint64_t)strides) % VECTOR_ALIGNMENT == 0) ||
           fail(error, BSK_INVALID,
                "each of %s's vectors of channels must be contiguous, and aligned to %d bytes",
                operand->name, VECTOR_ALIGNMENT);
}

static bool read_channels(const struct channels *given, int first, struct lines *latent,
                          struct lines *rope, struct error *error) {
    bool apart = given->rope.tensor.rank > 0;
    if (width(&given->latent) != (apart ? MLA_LATENT : MLA_CHANNELS))
        return fail(error, BSK_INVALID, "%s is %s, but needs %d channels, or %d beside %s",
                    given->latent.name, tensor_shape(&given->latent.tensor).text, MLA_CHANNELS,
                    MLA_LATENT, given->rope.name);
    if (!as_vectors(&given->latent, first, latent, error))
        return false;
    if (!apart) {
        *rope = *latent;
        rope->data = rope->data ? rope->data + (ptrdiff_t)2 * MLA_LATENT : NULL;
        return true;
    }
    bsk_tensor like = given->latent.tensor;
    like.shape[like.rank - 1] = MLA_ROPE;
    return expect_shape(&given->rope, DTYPE(like.dtype), like.rank, like.shape,
                        "64 channels for each latent vector", error) &&
           as_vectors(&given->rope, first, rope, error);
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
    return as_vectors(&given->latent, 0, &cache->latent, error);
}

static bool read_cache(const struct channels *given, bsk_dtype dtype, struct mla_cache *cache,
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
    *cache = (struct mla_cache){MLA_16BIT, (int32_t)pages, (int32_t)page_size};
    return tensor->dtype != dtype ? read_quantised(given, cache, error)
                                  : read_channels(given, 0, &cache->latent, &cache->rope, error);
}

bool check_mla_append(struct holds *holds, const Wire__MlaAppend *message, struct job *job,
                      struct error *error) {
    struct channels kv;
    struct channels cache;
    struct operand slots;
    if (!holds_operand(holds, "kv", message->kv, &kv.latent, error) ||
        !holds_operand(holds, "kv_rope", message->kv_rope, &kv.rope, error) ||
        !holds_operand(holds, "slots", message->slots, &slots, error) ||
        !holds_operand(holds, "cache", message->cache, &cache.latent, error) ||
        !holds_operand(holds, "cache_rope", message->cache_rope, &cache.rope, error) ||
        !operand_expect(&kv.latent, DTYPES_HALF, 2, 3, error))
        return false;
    const bsk_tensor *tokens = &kv.latent.tensor;
    int axes = tokens->rank - 1;
    int64_t count = tensor_elements(&slots.tensor);
    struct mla_append append = {.dtype = tokens->dtype,
                                .wide_slots = slots.tensor.dtype == BSK_I64};
    /* The two halves of a cache may interleave, as two views of one tensor do. */
    const struct operand *inputs[] = {&kv.latent, &kv.rope, &slots};
    if (!expect_shape(&slots, DTYPES_INDEX, axes, tokens->shape, "one for each token", error) ||
        !read_channels(&kv, 2 - axes, &append.latent, &append.rope, error) ||
        !read_cache(&cache, append.dtype, &append.cache, error) ||
        !operand_check_output(&cache.latent, inputs, COUNT_OF(inputs), error) ||
        !operand_check_output(&cache.rope, inputs, COUNT_OF(inputs), error))
        return false;
    if (count > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT, "%" PRId64 " new tokens; the limit is %d", count,
                    GEMM_MAX_LENGTH);
    append.tokens = count ? (int32_t)tokens->shape[axes - 1] : 1;
    append.batch = (int32_t)(count / append.tokens);
    append.slots = as_lines(&slots, 2 - axes, axes);
    *job = (struct job){.kind = JOB_MLA_APPEND,
                        .parts = count > 0,
                        .may_fault = true,
                        .cost.bytes = 2.0 * MLA_CHANNELS * (double)count,
                        .append = append};
    return true;
}

struct decode_operands {
    struct channels q, cache;
    struct operand page_table, lengths, out, lse;
};

static bool resolve(struct holds *holds, const Wire__MlaDecode *message, struct decode_operands *o,
                    struct error *error) {
    const struct operand *all[] = {&o->q.latent,   &o->q.rope,  &o->cache.latent, &o->cache.rope,
                                   &o->page_table, &o->lengths, &o->out,          &o->lse};
    return holds_operand(holds, "q", message->q, &o->q.latent, error) &&
           holds_operand(holds, "q_rope", message->q_rope, &o->q.rope, error) &&
           holds_operand(holds, "cache", message->cache, &o->cache.latent, error) &&
           holds_operand(holds, "cache_rope", message->cache_rope, &o->cache.rope, error) &&
           holds_operand(holds, "page_table", message->page_table, &o->page_table, error) &&
           holds_operand(holds, "lengths", message->lengths, &o->lengths, error) &&
           holds_operand(holds, "out", message->out, &o->out, error) &&
           holds_operand(holds, "lse", message->lse, &o->lse, error) &&
           operand_check_output(&o->out, all, COUNT_OF(all), error) &&
           operand_check_output(&o->lse, all, COUNT_OF(all), error);
}

static bool check_shapes(const struct decode_operands *o, struct error *error) {
    const bsk_tensor *q = &o->q.latent.tensor;
    if (!operand_expect(&o->q.latent, DTYPES_HALF, 4, 4, error))
        return false;
    int64_t batch = q->shape[0];
    int64_t tokens = q->shape[1];
    int64_t heads = q->shape[2];
    if (batch > MLA_MAX_BATCH || tokens < 1 || tokens > MLA_MAX_TOKENS || heads < 1 ||
        heads > MLA_MAX_HEADS)
        return fail(error, BSK_LIMIT,
                    "q is %s; the limits are %d sequences, 1 to %d tokens and 1 to %d heads",
                    tensor_shape(q).text, MLA_MAX_BATCH, MLA_MAX_TOKENS, MLA_MAX_HEADS);
    return expect_shape(&o->page_table, DTYPE(BSK_I32), 2, (int64_t[]){batch, ANY}, "batch, pages",
                        error) &&
           expect_shape(&o->lengths, DTYPE(BSK_I32), 1, &batch, "batch", error) &&
           expect_shape(&o->out, DTYPE(q->dtype), 4, (int64_t[]){batch, tokens, heads, MLA_LATENT},
                        "batch, tokens, heads, latent channels", error) &&
           (!o->lse.tensor.rank ||
            expect_shape(&o->lse, DTYPE(BSK_F32), 3, (int64_t[]){batch, heads, tokens},
                         "batch, heads, tokens", error));
}

bool check_mla_decode(struct holds *holds, const Wire__MlaDecode *message, struct job *job,
                      struct error *error) {
    struct decode_operands o;
    if (!resolve(holds, message, &o, error) || !check_shapes(&o, error))
        return false;
    if (!(message->scale >= 1e-30F && message->scale <= 1e30F))
        return fail(error, BSK_INVALID,
                    "scale is %g; give the model's softmax scale, from 1e-30 to 1e30",
                    message->scale);
    const bsk_tensor *q = &o.q.latent.tensor;
    o.lse.tensor = bsk_transpose(o.lse.tensor, 1, 2);
    struct mla_decode decode = {.dtype = q->dtype,
                                .batch = (int32_t)q->shape[0],
                                .tokens = (int32_t)q->shape[1],
                                .heads = (int32_t)q->shape[2],
                                .lse = as_lines(&o.lse, 0, o.lse.tensor.rank),
                                .page_table = as_lines(&o.page_table, 0, 2),
                                .lengths = as_lines(&o.lengths, 0, 1),
                                .scale = message->scale,
                                .causal = message->causal};
    if (!read_channels(&o.q, 0, &decode.q, &decode.q_rope, error) ||
        !as_vectors(&o.out, 0, &decode.out, error) ||
        !read_cache(&o.cache, decode.dtype, &decode.cache, error))
        return false;
    decode.page_reciprocal = mla_page_reciprocal(decode.cache.page_size);
    decode.longest = (int32_t)min64(
        min64(width(&o.page_table), MLA_MAX_LENGTH) * decode.cache.page_size, MLA_MAX_LENGTH);
    *job = (struct job){.kind = JOB_MLA_DECODE,
                        .parts = decode.batch,
                        .may_fault = true,
                        .cost.bytes = 2.0 * MLA_CHANNELS * decode.batch * decode.longest,
                        .decode = decode};
    return true;
}
