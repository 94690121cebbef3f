// The indexer's kernel. A block has one query token in shared memory, and each of its warps scores
// 16 keys at a time: logits = keys * q', with mma.sync, for eight heads at a time.
//
// A sum over channels may have any order. So with g = lane / 4 and q = lane % 4, a lane takes
// channels 32c + 8q to 32c + 8q + 7 of keys g and g + 8, and of head g, straight from memory as its
// operands.
#include "kernels/common/narrow_floats.cuh"
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/indexer_scores/indexer.h"

namespace {

constexpr int WARPS = 8, WARP_KEYS = 16, BLOCK_KEYS = WARPS * WARP_KEYS;
constexpr int CHUNKS = INDEXER_MOST_CHANNELS / 32; // of a lane, in each key or head

struct Query {
    uint4 chunks[INDEXER_MOST_HEADS / 8][CHUNKS][WARP];
    float weights[INDEXER_MOST_HEADS];
};

DEVICE void load_query(const indexer &job, token_place token, Query &query) {
    const paged_cache &cache = job.cache;
    int heads = (cache.heads + 7) / 8 * 8;
    auto *halves = reinterpret_cast<uint16_t *>(query.chunks);
#pragma unroll 8
    for (int i = static_cast<int>(threadIdx.x); i < heads * INDEXER_MOST_CHANNELS;
         i += WARPS * WARP) {
        int head = i / (8 * INDEXER_MOST_CHANNELS) * 8 + i / 32 % 8;
        int channel = i / (8 * WARP) % CHUNKS * 32 + i % 32;
        halves[i] =
            head < cache.heads && channel < cache.channels
                ? *reinterpret_cast<const uint16_t *>(heads_at(&job.q, token, head, channel))
                : 0;
    }
    if (int head = static_cast<int>(threadIdx.x); head < heads)
        query.weights[head] =
            head < cache.heads ? load_float(job.weights, token.outer, token.token, head) : 0;
}

// A lane's channels of one key. A key that is not there is zeros.
template <bsk_dtype Type, bool Fp8>
struct KeyChunks {
    uint4 chunks[CHUNKS] = {};
    float scale = 0;

    DEVICE KeyChunks(const indexer &job, token_place place) {
        if (place.outer == NO_PAGE)
            return;
        scale = job.scale * (Fp8 ? NARROW_GAIN : 1) *
                scale_at(&job.k_scales, 0, place.outer, place.token);
        const char *key = heads_at(&job.cache.k.pages, place, 0, 0);
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
            int index = 4 * c + lane_id() % 4;
            if (8 * index >= job.cache.channels)
                continue;
            if constexpr (Fp8) {
                uint2 codes = reinterpret_cast<const uint2 *>(key)[index];
                chunks[c] = nan_if(e4m3_nans(codes.x) | e4m3_nans(codes.y),
                                   e4m3_chunk<Type>(codes.x, codes.y));
            } else {
                chunks[c] = reinterpret_cast<const uint4 *>(key)[index];
            }
        }
    }
};

template <bsk_dtype Type, bool Fp8>
struct Indexer : ShortKernel {
    using Parameters = indexer;
    using Key = KeyChunks<Type, Fp8>;
    static constexpr int THREADS = WARPS * WARP, BLOCKS = 3;

    static int64_t blocks_a_token(const indexer &job, int64_t spare) {
        return min64(max64(ceil_div(job.width, BLOCK_KEYS), 1), max64(BLOCKS * spare, 8));
    }

    static DEVICE float2 scores_of(const indexer &job, const Query &query, const Key &a,
                                   const Key &b) {
        float2 scores = {};
        for (int group = 0; 8 * group < job.cache.heads; group++) {
            float logits[4] = {};
#pragma unroll
            for (int c = 0; c < CHUNKS; c++) {
                uint4 q = query.chunks[group][c][lane_id()];
                const uint4 &x = a.chunks[c];
                const uint4 &y = b.chunks[c];
                mma<Type>(logits, {x.x, y.x, x.y, y.y}, q.x, q.y);
                mma<Type>(logits, {x.z, y.z, x.w, y.w}, q.z, q.w);
            }
#pragma unroll
            for (int e = 0; e < 2; e++) {
                float weight = query.weights[8 * group + lane_id() % 4 * 2 + e];
                scores.x = fmaf(indexer_relu(logits[e] * a.scale), weight, scores.x);
                scores.y = fmaf(indexer_relu(logits[2 + e] * b.scale), weight, scores.y);
            }
        }
        for (int mask = 1; mask < 4; mask *= 2) {
            scores.x += __shfl_xor_sync(ALL_LANES, scores.x, mask);
            scores.y += __shfl_xor_sync(ALL_LANES, scores.y, mask);
        }
        return scores;
    }

    static DEVICE void run(const indexer &job, TokenBlock block) {
        __shared__ Query query;
        const paged_cache &cache = job.cache;
        token_place token = paged_token(&cache, block.token);
        int visible = uniform(indexer_visible(&job, token, block.status));
        if (block.index * BLOCK_KEYS < visible)
            load_query(job, token, query);
        // If a client changes the length meanwhile, nothing may depend on a part of the query.
        visible = __syncthreads_and(block.index * BLOCK_KEYS < visible) ? visible : 0;
        auto locate = [&](int position) {
            return position < visible
                       ? paged_place(&cache, token.outer,
                                     paged_fetch(&cache, {token.outer, position}), block.status)
                       : token_place{NO_PAGE};
        };
        for (int first = block.index * BLOCK_KEYS + warp_id() * WARP_KEYS; first < job.width;
             first += block.count * BLOCK_KEYS) {
            int position = first + lane_id() / 4;
            token_place places[] = {locate(position), locate(position + 8)};
            float2 scores = first < visible
                                ? scores_of(job, query, Key(job, places[0]), Key(job, places[1]))
                                : float2{};
            bool is_second = lane_id() % 4 == 1;
            bool exists = (is_second ? places[1] : places[0]).outer != NO_PAGE;
            position += 8 * is_second;
            if (lane_id() % 4 < 2 && position < job.width)
                *indexer_score(&job, token, position) = !exists     ? -INFINITY
                                                        : is_second ? scores.y
                                                                    : scores.x;
        }
    }
};

#define CACHES(Type)                                                                               \
    MERGED_KERNELS(ByToken<Indexer<Type, false>>), MERGED_KERNELS(ByToken<Indexer<Type, true>>)

const kernel kernels[] = {CACHES(BSK_F16), CACHES(BSK_BF16)};

} // namespace

const kernel_set indexer_scores_kernels = {kernels, COUNT_OF(kernels), false};

bool indexer_scores_launch(const gpu_context *context, const launch *launch,
                           kernel_status *statuses, error *error) {
    const auto &job = *static_cast<const indexer *>(job_parameters(launch->jobs[0]));
    int types = 2 * (job.q.dtype == BSK_BF16) + (job.cache.k.pages.dtype == BSK_E4M3);
    return launch_by_token<Indexer<BSK_F16, false>>(context, &kernels[2 * types], launch, statuses,
                                                    error);
}
