// The attention kernel (split.h). Its warps take turns at tiles of 16 keys, each with an online
// softmax of its own, and merge their results at the end.
//
// A key is used just once, so it goes from memory straight to the tensor cores' operands. The keys
// lie along the long side of an mma, and 8 rows along the short one: the logits are K·Qᵀ, and the
// sums Vᵀ·Pᵀ. The order of the channels does not matter to either product, so a lane loads 8
// neighbouring channels at a time. Lane 4g + q has
//
//   of K         keys g and g + 8, at channels 8 (q + 4i)
//   of V         keys 2q, 2q + 1, 2q + 8 and 2q + 9, at channels 8 (g + 8i)
//   of the sums  rows 2q and 2q + 1, at those channels
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/ops/gqa_decode/partials.cuh"

constexpr int TILE_KEYS = 16, MMA_ROWS = 8, GQA_WARPS = GQA_BLOCK_KEYS / TILE_KEYS;

struct GqaWork {
    paged_cache cache;
    heads q;
    GqaResults results;
    gqa_split split;
    int units; // sequences times kv heads
    int window;
    float scale; // of the logits, for base 2
    kernel_status *status;
};

// What is worked out from this in one pass of warm_icache() takes no registers until the next.
DEVICE int opaque(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Eight channels of a key or a value, as the cache has them.
template <bsk_dtype Type, bool Fp8>
struct Eight {
    static constexpr int WORDS = Fp8 ? 2 : 4, BYTES = 4 * WORDS;
    static constexpr float GAIN = Fp8 ? NARROW_GAIN : 1; // that pair() leaves out
    uint32_t words[WORDS];

    DEVICE void load(const char *from) {
        if constexpr (Fp8)
            asm volatile("ld.global.cg.L2::128B.v2.b32 {%0,%1}, [%2];"
                         : "=r"(words[0]), "=r"(words[1])
                         : "l"(from));
        else
            asm volatile("ld.global.cg.L2::128B.v4.b32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "l"(from));
    }

    DEVICE uint32_t pair(int i) const {
        if constexpr (Fp8)
            return e4m3_pair<Type>(words[i / 2], i % 2 * 2, i % 2 * 2 + 1);
        else
            return words[i];
    }

    // Not zero if pair() would hide a NaN.
    DEVICE uint32_t nans() const {
        return Fp8 ? e4m3_nans(words[0]) | e4m3_nans(words[1]) : 0;
    }
};

// What stands for a key or a value that does not exist.
__device__ __align__(16) const char no_head[2 * PAGED_MOST_CHANNELS] = {};

// Finds the keys and values of a warp's tiles. Lanes k and k + 16 have those of key k.
class TileWalk {
  public:
    DEVICE TileWalk(const GqaWork &work, int unit, int first, int end, bool reports)
        : work(work), cache(work.cache), sequence(work.results.sequence(unit)),
          kv_head(work.results.kv_head(unit)), key(first + lane_id() % TILE_KEYS), end(end),
          reports(reports) {
        fetch();
    }

    // This lane's key or value in the next tile. The tile after it is looked up meanwhile.
    DEVICE const char *next() {
        token_place place = {NO_PAGE};
        if (key < end)
            place = paged_place(&cache, sequence, entry, reports ? work.status : nullptr);
        if (key < end && place.outer == NO_PAGE)
            reports = false; // one is enough, and each takes long
        key += GQA_BLOCK_KEYS;
        fetch();
        const char *its_key = heads_at(&cache.k.pages, place, kv_head, 0);
        const char *its_value = heads_at(&cache.v.pages, place, kv_head, 0);
        return place.outer == NO_PAGE ? no_head : lane_id() < TILE_KEYS ? its_key : its_value;
    }

  private:
    const GqaWork &work;
    const paged_cache &cache;
    int sequence, kv_head, key, end;
    bool reports;
    page_entry entry = {};

    DEVICE void fetch() {
        if (key < end)
            entry = paged_fetch(&cache, {sequence, key});
    }
};

// `Channels` is the most that a head may have.
template <bsk_dtype Type, bool Fp8, int Channels, int Rows>
class Attention : public ShortKernel {
  public:
    using Work = GqaWork;
    static constexpr int THREADS = GQA_WARPS * WARP;
#if __CUDA_ARCH__ >= 900
    static constexpr int BLOCKS = Channels * Rows > 128 * MMA_ROWS ? 2 : 3;
#endif
    static constexpr bool WARMS = true;

    static DEVICE void run(const GqaWork &work, int block, Pass pass) {
        __shared__ Shared shared;
        Attention(work, shared, opaque(block), pass).attend();
    }

  private:
    using Stored = Eight<Type, Fp8>;
    static constexpr int K_LOADS = Channels / 32, V_LOADS = Channels / 64, MMAS = Rows / MMA_ROWS;

    // Whether the registers have room for a tile's keys and its values at once.
    static constexpr bool HOLDS_BOTH = Channels <= 128;

    // The padding spreads a warp's accesses over the banks.
    struct Shared {
        alignas(16) uint16_t q[Rows][Channels + 32];
        alignas(16) float sums[GQA_WARPS][Rows][Channels + 4];
        gqa_softmax softmaxes[GQA_WARPS][Rows];
    };

    // Two rows of a warp, as one lane has them.
    struct TwoRows {
        float largest[2] = {-INFINITY, -INFINITY}, weight[2] = {};
        float sums[V_LOADS][4][4] = {}; // by pair of channels, and then as an mma leaves them
    };

    const GqaWork &work;
    Shared &shared;
    Pass pass;
    int first_row, unit, split;
    int thread = opaque(static_cast<int>(threadIdx.x));
    int lane = thread % WARP, warp = uniform(thread / WARP), g = lane / 4, q = lane % 4;
    Stored keys[2][K_LOADS], values[4][V_LOADS];
    TwoRows rows[MMAS];

    // The later splits, which are more often empty, start last.
    DEVICE Attention(const GqaWork &work, Shared &shared, int block, Pass pass)
        : work(work), shared(shared), pass(pass), first_row(block % work.split.row_tiles * Rows),
          unit(block / work.split.row_tiles % work.units),
          split(block / work.split.row_tiles / work.units) {
    }

    DEVICE void attend() {
        constexpr int EACH = Rows * Channels / THREADS;
        uint16_t queries[EACH];
        int sequence = work.results.sequence(unit);
        kernel_status *status = pass.is_real ? work.status : nullptr;
        pass.wait();
        int fetched = paged_fetch_length(&work.cache, sequence);
        load_queries(queries);
        int length = uniform(paged_length(&work.cache, sequence, fetched, status));
        int earlier = length - work.cache.tokens; // the keys before the first query token
        int start = earlier < work.window ? 0 : earlier + 1 - work.window;
        int split_keys = gqa_split_keys(work.split, max(length - start, 1));
        int first = start + split * split_keys + warp * TILE_KEYS;
        int end =
            min(start + split * split_keys + (pass.is_real ? split_keys : GQA_BLOCK_KEYS), length);

        TileWalk walk(work, unit, first, end, pass.is_real);
        const char *lines = walk.next();
        load_keys(lines);
        if (HOLDS_BOTH)
            load_values(lines);
        share_queries(queries);
        for (int key = first; key < end; key += GQA_BLOCK_KEYS) {
            float logits[MMAS][4] = {};
            uint32_t nans = multiply_keys(logits);
            if (HOLDS_BOTH)
                load_keys(lines = walk.next());
            else
                load_values(lines);
            uint32_t weights[MMAS][2];
#pragma unroll
            for (int m = 0; m < MMAS; m++)
                weigh(m, logits[m], earlier - key, weights[m]);
            nans |= add_values(weights);
            if (Fp8 && __any_sync(ALL_LANES, nans))
#pragma unroll
                for (TwoRows &two : rows)
                    two.weight[0] = two.weight[1] = NAN;
            if (key + GQA_BLOCK_KEYS >= end)
                break;
            if (HOLDS_BOTH)
                load_values(lines);
            else
                load_keys(lines = walk.next());
        }
        share_results();
        merge_warps();
    }

    // A warp has some of the rows. Zeros stand for the rows and channels that do not exist.
    template <int Count>
    DEVICE void load_queries(uint16_t (&queries)[Count]) const {
        constexpr int EACH = Channels / WARP;
#pragma unroll
        for (int r = 0; r < Rows / GQA_WARPS; r++) {
            int row = first_row + r * GQA_WARPS + warp;
            const char *from = work.results.row_in(work.q, unit, row, lane);
#pragma unroll
            for (int i = 0; i < EACH; i++)
                queries[r * EACH + i] =
                    row < work.results.rows && i * WARP + lane < work.cache.channels
                        ? __ldcg(reinterpret_cast<const uint16_t *>(from +
                                                                    i * WARP * work.q.strides[3]))
                        : uint16_t{0};
        }
    }

    template <int Count>
    DEVICE void share_queries(const uint16_t (&queries)[Count]) {
        constexpr int EACH = Channels / WARP;
#pragma unroll
        for (int i = 0; i < Count; i++)
            shared.q[i / EACH * GQA_WARPS + warp][i % EACH * WARP + lane] = queries[i];
        __syncthreads();
    }

    // `lines` is from TileWalk, and lane `owner` has the one that this lane needs.
    template <int Loads>
    DEVICE void load_line(Stored (&to)[Loads], const char *lines, int owner, int first) const {
        constexpr int STEP = Channels / 8 / Loads;
        const char *line = from_lane(lines, owner) + first * Stored::BYTES;
#pragma unroll
        for (int i = 0; i < Loads; i++)
            to[i].load((8 * (first + i * STEP) < work.cache.channels ? line : no_head) +
                       i * STEP * Stored::BYTES);
    }

    DEVICE void load_keys(const char *lines) {
#pragma unroll
        for (int i = 0; i < 2; i++)
            load_line(keys[i], lines, g + 8 * i, q);
    }

    DEVICE void load_values(const char *lines) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            load_line(values[i], lines, TILE_KEYS + 2 * q + i % 2 + i / 2 * 8, g);
    }

    // This and add_values() give the nans() of what they read.
    DEVICE uint32_t multiply_keys(float (&logits)[MMAS][4]) const {
        uint32_t nans = 0;
#pragma unroll
        for (int i = 0; i < 2 * K_LOADS; i++) {
            const Stored &low = keys[0][i / 2];
            const Stored &high = keys[1][i / 2];
            int pair = i % 2 * 2;
            const uint32_t a[] = {low.pair(pair), high.pair(pair), low.pair(pair + 1),
                                  high.pair(pair + 1)};
#pragma unroll
            for (int m = 0; m < MMAS; m++) {
                uint4 b = *reinterpret_cast<const uint4 *>(
                    &shared.q[m * MMA_ROWS + g][8 * (q + i / 2 * 4)]);
                mma<Type>(logits[m], a, pair ? b.z : b.x, pair ? b.w : b.y);
            }
            nans |= (pair ? high : low).nans();
        }
        return nans;
    }

    // A step of the online softmax. The first query token lies `ahead` of the tile's first key.
    DEVICE void weigh(int m, float (&logits)[4], int ahead, uint32_t (&weights)[2]) {
        TwoRows &two = rows[m];
#pragma unroll
        for (int r = 0; r < 2; r++) {
            int token = min(work.results.token(first_row + m * MMA_ROWS + 2 * q + r),
                            work.cache.tokens - 1);
            float largest = two.largest[r];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float &logit = logits[2 * half + r];
                bool is_seen = static_cast<unsigned>(ahead + token - g - 8 * half) <
                               static_cast<unsigned>(work.window);
                logit = is_seen ? logit * (work.scale * Stored::GAIN) : -INFINITY;
                largest = fmaxf(largest, logit);
            }
#pragma unroll
            for (int mask = 4; mask < WARP; mask *= 2)
                largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, mask));
            float factor = exp2_fast(two.largest[r] - base_of(largest));
            logits[r] = exp2_fast(logits[r] - base_of(largest));
            logits[2 + r] = exp2_fast(logits[2 + r] - base_of(largest));
            two.largest[r] = largest;
            two.weight[r] = fmaf(two.weight[r], factor, logits[r] + logits[2 + r]);
#pragma unroll
            for (int i = 0; i < 8 * V_LOADS; i++)
                two.sums[i / 8][i / 2 % 4][i % 2 * 2 + r] *= factor;
        }
#pragma unroll
        for (int half = 0; half < 2; half++)
            weights[half] =
                transpose_matrix(pack_pair<Type>(logits[2 * half], logits[2 * half + 1]));
    }

    DEVICE uint32_t add_values(const uint32_t (&weights)[MMAS][2]) {
        constexpr uint32_t LOW_HALVES = 0x5410, HIGH_HALVES = 0x7632;
        uint32_t nans = 0;
#pragma unroll
        for (int i = 0; i < 4 * V_LOADS; i++) {
            uint32_t a[4];
#pragma unroll
            for (int j = 0; j < 4; j++)
                a[j] = permute(values[j / 2 * 2][i / 4].pair(i % 4),
                               values[j / 2 * 2 + 1][i / 4].pair(i % 4),
                               j % 2 ? HIGH_HALVES : LOW_HALVES);
#pragma unroll
            for (int m = 0; m < MMAS; m++)
                mma<Type>(rows[m].sums[i / 4][i % 4], a, weights[m][0], weights[m][1]);
            nans |= values[i % 4][i / 4].nans();
        }
        return nans;
    }

    DEVICE void share_results() {
#pragma unroll
        for (int i = 0; i < 2 * MMAS; i++) {
            const TwoRows &two = rows[i / 2];
            int r = i % 2;
            int row = i / 2 * MMA_ROWS + 2 * q + r;
            float weight = two.weight[r];
#pragma unroll
            for (int mask = 4; mask < WARP; mask *= 2)
                weight += __shfl_xor_sync(ALL_LANES, weight, mask);
            if (g == 0)
                shared.softmaxes[warp][row] = {two.largest[r], weight};
#pragma unroll
            for (int j = 0; j < 2 * V_LOADS; j++) {
                const float(&low)[4] = two.sums[j / 2][j % 2 * 2];
                const float(&high)[4] = two.sums[j / 2][j % 2 * 2 + 1];
                *reinterpret_cast<float4 *>(
                    &shared.sums[warp][row][8 * (g + j / 2 * 8) + j % 2 * 4]) = {
                    low[r], low[2 + r], high[r], high[2 + r]};
            }
        }
        __syncthreads();
    }

    // A thread has four channels of a row at a time.
    DEVICE void merge_warps() const {
        const GqaResults &results = work.results;
        int channel = 4 * (thread % (Channels / 4));
        int count = channel < results.channels ? min(results.rows - first_row, Rows) : 0;
#pragma unroll 1
        for (int row = thread / (Channels / 4); row < count; row += 4 * THREADS / Channels) {
            Partial<4> terms[GQA_WARPS];
#pragma unroll
            for (int i = 0; i < GQA_WARPS; i++) {
                float4 four = *reinterpret_cast<const float4 *>(&shared.sums[i][row][channel]);
                terms[i] = {shared.softmaxes[i][row], {four.x, four.y, four.z, four.w}};
            }
            Partial<4> total;
            total.merge(terms);
#pragma unroll
            for (float &sum : total.sums)
                sum *= work.cache.v.scale * Stored::GAIN;
            int place = (unit * results.rows + first_row + row) * results.splits + split;
            if (results.splits == 1)
                total.write(results, results.output(unit, first_row + row, channel), pass.is_real);
            if (results.splits > 1 && pass.is_real && channel == 0)
                results.softmaxes[place] = total.softmax;
            if (results.splits > 1 && pass.is_real && total.softmax.weight != 0)
                *reinterpret_cast<float4 *>(&results.sums[place * results.channels + channel]) = {
                    total.sums[0], total.sums[1], total.sums[2], total.sums[3]};
        }
    }
};
