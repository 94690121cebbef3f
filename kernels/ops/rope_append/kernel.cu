// The kernel for RoPE and the append. A block has one head of a token's q, k or v, and a thread one
// pair of its channels. Those that do not turn count as pairs of neighbours.
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/rope_append/rope_append.h"

namespace {

constexpr int WARPS = PAGED_MOST_CHANNELS / 2 / WARP;

struct Head {
    const heads &from;
    const matrix *gain;  // or null, for a head of v, which does not turn either
    const cached *cache; // or null, for a head of q, which stays where it is
    int index;
};

DEVICE Head head_at(const rope_append &job, int place) {
    const paged_cache &cache = job.cache;
    if (place < cache.heads)
        return {job.q, &job.q_gain, nullptr, place};
    place -= cache.heads;
    if (place < cache.kv_heads)
        return {job.k, &job.k_gain, &cache.k, place};
    return {job.v, nullptr, &cache.v, place - cache.kv_heads};
}

// Two elements in memory.
struct Pair {
    char *first;
    int64_t gap; // in bytes
    bsk_dtype dtype;

    static DEVICE Pair in(const heads &tensor, token_place token, int head, int2 channels) {
        return {heads_at(&tensor, token, head, channels.x),
                (channels.y - channels.x) * tensor.strides[3], tensor.dtype};
    }

    static DEVICE Pair in(const matrix &of, int2 cols) {
        return {matrix_at(&of, 0, 0, cols.x),
                (cols.y - cols.x) * of.col_stride * dtype_size(of.dtype), of.dtype};
    }

    DEVICE float2 load(int64_t offset = 0) const {
        float2 values;
        with_float_type(dtype, [&](auto tag) {
            values = {load_as_past_l1<tag.type>(first + offset),
                      load_as_past_l1<tag.type>(first + offset + gap)};
        });
        return values;
    }

    // `cache` is for FP8.
    DEVICE void store(float2 values, const cached *cache) const {
        if (dtype == BSK_E4M3) {
            first[0] = cached_code(cache, values.x);
            first[gap] = cached_code(cache, values.y);
            return;
        }
        uint32_t bits = dtype == BSK_F16 ? pack_pair<BSK_F16>(values.x, values.y)
                                         : pack_pair<BSK_BF16>(values.x, values.y);
        *reinterpret_cast<uint16_t *>(first) = static_cast<uint16_t>(bits);
        *reinterpret_cast<uint16_t *>(first + gap) = static_cast<uint16_t>(bits >> 16);
    }
};

DEVICE float2 normalised(const rope_append &job, float2 values, float2 gains,
                         float (&by_warp)[WARPS]) {
    by_warp[warp_id()] = warp_sum(values.x * values.x + values.y * values.y);
    __syncthreads();
    float squares = 0;
#pragma unroll
    for (float sum : by_warp)
        squares += sum;
    float factor = 1 / sqrtf(squares / static_cast<float>(job.cache.channels) + job.epsilon);
    return {values.x * (factor * gains.x), values.y * (factor * gains.y)};
}

struct RopeAppend : ShortKernel {
    using Parameters = rope_append;
    static constexpr int THREADS = WARPS * WARP;
    static constexpr bool WARMS = true;

    static int64_t blocks_a_token(const rope_append &job, int64_t) {
        return job.cache.heads + (job.v.data ? 2 : 1) * job.cache.kv_heads;
    }

    static DEVICE void run(const rope_append &job, TokenBlock block) {
        __shared__ float by_pass_and_warp[2][WARPS];
        const paged_cache &cache = job.cache;
        Head head = head_at(job, block.index);
        token_place token = paged_token(&cache, block.token);
        int pair = static_cast<int>(threadIdx.x);
        bool exists = 2 * pair < cache.channels;
        bool turns = pair < job.pairs;
        int2 channels =
            turns && !job.interleaved ? int2{pair, pair + job.pairs} : int2{2 * pair, 2 * pair + 1};
        Pair given = Pair::in(head.from, token, head.index, channels);
        Pair cos_sin = Pair::in(job.cos_sin, {pair, job.pairs + pair});
        int64_t position_bytes = job.cos_sin.row_stride * dtype_size(job.cos_sin.dtype);

        block.pass.wait();
        int length = paged_fetch_length(&cache, token.outer);
        int32_t run_failed = block.fetch_run_failed();
        float2 values = exists ? given.load() : float2{};
        if (head.gain && head.gain->data)
            values =
                normalised(job, values, exists ? Pair::in(*head.gain, channels).load() : float2{},
                           by_pass_and_warp[block.pass.is_real]);
        int position = exists ? rope_position(&job, token, length, block.status) : -1;
        if (position < 0)
            return;
        page_entry entry = head.cache ? paged_fetch(&cache, {token.outer, position}) : page_entry{};
        if (turns && head.gain) {
            auto [cosine, sine] = cos_sin.load(position * position_bytes);
            values = {values.x * cosine - values.y * sine, values.y * cosine + values.x * sine};
        }
        token_place place =
            head.cache ? paged_place(&cache, token.outer, entry, block.status) : token;
        if (block.pass.is_real && !run_failed && place.outer != NO_PAGE)
            (head.cache ? Pair::in(head.cache->pages, place, head.index, channels) : given)
                .store(values, head.cache);
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<RopeAppend>)};

} // namespace

const kernel_set rope_append_kernels = {kernels, COUNT_OF(kernels), false};

bool rope_append_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                        error *error) {
    return launch_by_token<RopeAppend>(context, kernels, launch, statuses, error);
}
