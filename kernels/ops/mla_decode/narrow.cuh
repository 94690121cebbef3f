// The narrow kernel: MLA decode for a group of 16 or 32 rows, on any cache.
//
// Both products are transposed, so that tokens and channels fill the instructions' 64-row side and
// the few heads need no padding: logits = tile * q' (64 x Rows), and sums += tile' * weights' (512
// x Rows). The weights are the softmax's numerators (P), and `row_max` is a row's running maximum.
// One warpgroup attends, while the rest of the block feeds it tiles (feed.cuh, or TMA).
//
// `Engine` has the tile and the instructions: Hopper's or the portable ones for a 16-bit cache, or
// narrow_codes.cuh's. With g = lane / 4 and q = lane % 4, a thread's logit [4j + 2h + e] is that of
// token 16 * warp + 8h + g, in row 8j + 2q + e. Its sums lie likewise.
#pragma once

#include "kernels/common/barrier.cuh"
#include "kernels/kv_cache/fp8.h"
#include "kernels/ops/mla_decode/work.cuh"

// The base of an engine for a 16-bit cache.
struct PlainEngine {
    static constexpr mla_format FORMAT = MLA_16BIT;
    static constexpr float GAIN = 1;
    using Tile = ::Tile;

    template <int Rows>
    static DEVICE void store_query(Panels<Rows> &q, int row, int index, uint4 eight) {
        q.chunk(row, index) = eight;
    }

    // This thread's channels of a row, in the order of its sums.
    template <bsk_dtype Out>
    static DEVICE void store_channels(char *row, const float (&values)[16]) {
        char *first = row + (threadIdx.x / WARP * 16 + lane_id() / 4) * dtype_size(Out);
#pragma unroll
        for (int i = 0; i < 16; i++)
            store_as<Out>(first + (i / 2 * 64 + i % 2 * 8) * dtype_size(Out), values[i]);
    }
};

template <class Engine, int Rows>
struct NarrowShared {
    using Tile = typename Engine::Tile;
    static constexpr int WEIGHTINGS = Engine::FORMAT == MLA_FP8 ? FP8_GROUPS : 1;
    using Weights = char[WEIGHTINGS][Rows * 128]; // a row's 64 tokens are contiguous

    Tile tiles[Engine::STAGES];
    Panels<Rows> q;
    alignas(16) char own_weights[Engine::FORMAT == MLA_16BIT ? 16 : sizeof(Weights)];
    TokenMask absent[Engine::STAGES];
    Destination destinations[Rows];
    float by_warp[4][Rows];
    float q_factors[Rows]; // what each row was divided by, to fit F16
    Pipeline<Engine::STAGES> pipeline;

    // Once a 16-bit tile is scored, its RoPE panel is free.
    DEVICE Weights &weights_of(Tile &tile) {
        if constexpr (Engine::FORMAT == MLA_16BIT)
            return *reinterpret_cast<Weights *>(tile.panel[ROPE_PANEL]);
        else
            return *reinterpret_cast<Weights *>(own_weights);
    }
};

// If warps feed it, and not TMA, a token that is not there is zeros, and is marked as absent.
template <class Engine, bsk_dtype Type, int Rows, bool IsFedByWarps>
class NarrowAttention {
  public:
    using Shared = NarrowShared<Engine, Rows>;

    DEVICE NarrowAttention(const mla_work &work, Shared &shared)
        : work(work), shared(shared), first_row(group_id(work) * Rows) {
    }

    DEVICE void run() {
        Cursor<Engine::STAGES> cursor;
        for (segment = first_segment(work); mla_segment_exists(segment);
             segment = segment_after(work, segment)) {
            start();
            for (int tile = segment.first; tile < segment.end; tile++, cursor.advance()) {
                shared.pipeline.wait_full(cursor);
                attend(cursor.stage, tile * MLA_TILE);
                shared.pipeline.empty[cursor.stage].arrive_as_warp();
            }
            finish();
        }
    }

  private:
    static constexpr int COUNT = Rows / 2; // a thread's elements of a 64 x Rows product
    static constexpr int MINE = Rows / 4;  // the rows that they lie in
    static constexpr int BARRIER = 1;
    static constexpr mla_format FORMAT = Engine::FORMAT;
    using Tile = typename Engine::Tile;

    // FP8's scales go into the weights, whose rounding then cannot cancel, and BF16's would be too
    // coarse. Codes also widen fastest to F16. So a quantised cache's latent channels are worked in
    // F16, with both operands brought into range.
    static constexpr bsk_dtype LATENT = FORMAT == MLA_16BIT ? Type : BSK_F16;
    static constexpr bsk_dtype ROPE = FORMAT == MLA_NVFP4 ? BSK_F16 : Type; // FP8's is unscaled

    // Finding a row's largest logit takes the whole warpgroup, so it is done only once a logit has
    // outgrown `row_max` by this power of two.
    static constexpr float HEADROOM = 8;

    const mla_work &work;
    Shared &shared;
    int first_row;
    mla_segment segment;
    float row_max[MINE];
    float total[MINE];   // this thread's share of the row's weights...
    float rounded[MINE]; // ...and of the same as the product saw them, so that their errors cancel
    float sums[ROPE_PANEL][COUNT];

    static DEVICE int thread() {
        return static_cast<int>(threadIdx.x % WARPGROUP);
    }

    static DEVICE int mine_of(int element) {
        return element / 4 * 2 + element % 2;
    }

    static DEVICE int row_in_group(int mine) {
        return mine / 2 * 8 + lane_id() % 4 * 2 + mine % 2;
    }

    static DEVICE int token_of(int element) { // in the tile
        return thread() / WARP * 16 + element / 2 % 2 * 8 + lane_id() / 4;
    }

    static DEVICE void publish() {
        Engine::fence();
        threads_sync(BARRIER, WARPGROUP);
    }

    template <class Combine>
    DEVICE void reduce_rows(float (&values)[MINE], Combine combine) {
#pragma unroll
        for (int m = 0; m < MINE; m++) {
            for (int mask = 4; mask < WARP; mask *= 2)
                values[m] = combine(values[m], __shfl_xor_sync(ALL_LANES, values[m], mask));
            if (lane_id() < 4)
                shared.by_warp[thread() / WARP][row_in_group(m)] = values[m];
        }
        threads_sync(BARRIER, WARPGROUP);
#pragma unroll
        for (int m = 0; m < MINE; m++) {
            auto of = [&](int warp) { return shared.by_warp[warp][row_in_group(m)]; };
            values[m] = combine(combine(of(0), of(1)), combine(of(2), of(3)));
        }
        threads_sync(BARRIER, WARPGROUP);
    }

    // Converts a BF16 row of q, held by eight neighbouring threads. Returns the power of two that
    // it was divided by.
    static DEVICE float convert_to_f16(uint4 (&chunks)[PANELS]) {
        auto &pairs =
            reinterpret_cast<uint32_t(&)[4 * (ROPE == Type ? ROPE_PANEL : PANELS)]>(chunks);
        uint32_t exponent = 15 << 23;
#pragma unroll
        for (uint32_t pair : pairs)
            exponent = max(exponent, max(pair & 0x7F800000, pair << 16 & 0x7F800000));
        for (int mask = 1; mask < 8; mask *= 2)
            exponent = max(exponent, __shfl_xor_sync(ALL_LANES, exponent, mask));
        float factor = __uint_as_float(exponent - (14 << 23));
        float inverse = __uint_as_float((268U << 23) - exponent);
#pragma unroll
        for (uint32_t &pair : pairs)
            pair = pack_pair<BSK_F16>(widen_pair<BSK_BF16>(pair).x * inverse,
                                      widen_pair<BSK_BF16>(pair).y * inverse);
        return factor;
    }

    DEVICE void start() {
        int own = fresh_thread_id() % WARPGROUP;
#pragma unroll
        for (int row = own / 8; row < Rows; row += WARPGROUP / 8) {
            int from = min(first_row + row, work.rows - 1);
            const char *latent = row_of(work, work.decode.q, segment.sequence, from);
            const char *rope = row_of(work, work.decode.q_rope, segment.sequence, from);
            uint4 chunks[PANELS];
#pragma unroll
            for (int p = 0; p < PANELS; p++)
                chunks[p] = load_chunk(p == ROPE_PANEL ? rope : latent + 128 * p, own % 8);
            if constexpr (FORMAT != MLA_16BIT)
                shared.q_factors[row] = Type == LATENT ? 1 : convert_to_f16(chunks);
#pragma unroll
            for (int p = 0; p < PANELS; p++)
                Engine::store_query(shared.q, row, 8 * p + own % 8, chunks[p]);
        }
        publish();
        if (own < Rows) // now, while the first tile is on its way
            shared.destinations[own] = Destination::of(work, segment, first_row + own);
        __syncwarp();
#pragma unroll
        for (int m = 0; m < MINE; m++) {
            row_max[m] = NO_LOGIT;
            total[m] = rounded[m] = 0;
        }
#pragma unroll
        for (int i = 0; i < ROPE_PANEL * COUNT; i++)
            sums[i / COUNT][i % COUNT] = 0;
    }

    // What a weight is multiplied by, for a group of channels.
    static DEVICE float scale_of(const Tile &tile, int element, int group) {
        if constexpr (FORMAT == MLA_FP8)
            return tile.fp8_scale(token_of(element), group);
        else
            return 1;
    }

    // In base 2.
    DEVICE void find_logits(const Tile &tile, float (&logits)[COUNT]) {
        if constexpr (FORMAT == MLA_16BIT) {
            Engine::template score<Type>(logits, tile, shared.q);
        } else {
            float latent[COUNT] = {};
            Engine::template score_rope<ROPE>(logits, tile, shared.q);
            Engine::score_latent(latent, tile, shared.q);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                float factor = shared.q_factors[row_in_group(mine_of(i))];
                logits[i] = ROPE == Type ? fmaf(latent[i], Engine::GAIN * factor, logits[i])
                                         : fmaf(latent[i], Engine::GAIN, logits[i]) * factor;
            }
        }
#pragma unroll
        for (float &logit : logits)
            logit *= work.decode.scale * LOG2_E;
    }

    DEVICE void mask(float (&logits)[COUNT], int first_token) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            int query =
                min(first_row + row_in_group(mine_of(i)), work.rows - 1) / work.decode.heads;
            if (first_token + token_of(i) >= mla_visible(&work.decode, segment.length, query))
                logits[i] = -INFINITY;
        }
    }

    DEVICE void raise_tops(const float (&logits)[COUNT]) {
        float rescale[MINE];
#pragma unroll
        for (int m = 0; m < MINE; m++)
            rescale[m] =
                fmaxf(row_max[m], fmaxf(logits[m / 2 * 4 + m % 2], logits[m / 2 * 4 + m % 2 + 2]));
        reduce_rows(rescale, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
        for (int m = 0; m < MINE; m++) {
            float old = row_max[m];
            row_max[m] = rescale[m];
            rescale[m] = exp2_fast(old - row_max[m]);
            total[m] *= rescale[m];
            rounded[m] *= rescale[m];
        }
#pragma unroll
        for (int i = 0; i < ROPE_PANEL * COUNT; i++)
            sums[i / COUNT][i % COUNT] *= rescale[mine_of(i % COUNT)];
    }

    // A weight's size in base 2, as the product will see it. With FP8 that counts its token's
    // largest scale, so `row_max` keeps the scaled weights in F16's range, and `total` makes up for
    // it.
    static DEVICE float size_of(float logit, const Tile &tile, int element) {
        float largest = 0x1p-80F;
#pragma unroll
        for (int group = 0; group < FP8_GROUPS; group++)
            largest = fmaxf(largest, fabsf(scale_of(tile, element, group)));
        return FORMAT == MLA_FP8 ? logit + __log2f(largest) : logit;
    }

    DEVICE void store_weights(Tile &tile, const float (&weights)[COUNT]) {
#pragma unroll
        for (int group = 0; group < Shared::WEIGHTINGS; group++) {
            uint32_t pairs[COUNT / 2];
#pragma unroll
            for (int i = 0; i < COUNT; i += 2) {
                float scale = scale_of(tile, i, group);
                pairs[i / 2] = pack_pair<LATENT>(weights[i] * scale, weights[i + 1] * scale);
                if constexpr (FORMAT != MLA_FP8) {
                    rounded[mine_of(i)] += widen_pair<LATENT>(pairs[i / 2]).x;
                    rounded[mine_of(i + 1)] += widen_pair<LATENT>(pairs[i / 2]).y;
                }
            }
            Engine::store_transposed(shared.weights_of(tile)[group], pairs);
        }
    }

    static DEVICE void mask_absent(float (&logits)[COUNT], const TokenMask &absent) {
        int thread = fresh_thread_id();
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (absent.by_warp[thread / WARP * 2 + i / 2 % 2] >> thread % WARP / 4 & 1)
                logits[i] = -INFINITY;
    }

    DEVICE void attend(int stage, int first_token) {
        Tile &tile = shared.tiles[stage];
        float weights[COUNT] = {};
        find_logits(tile, weights);
        if (first_token + MLA_TILE > mla_visible(&work.decode, segment.length, 0))
            mask(weights, first_token);
        if (IsFedByWarps && work.decode.is_sparse)
            mask_absent(weights, shared.absent[stage]);
        float sizes[COUNT];
        bool outgrown = false;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            sizes[i] = size_of(weights[i], tile, i);
            outgrown |= sizes[i] > row_max[mine_of(i)] + HEADROOM;
        }
        // This barrier also ensures that every warp has read these keys and the previous weights.
        if (threads_any(BARRIER, WARPGROUP, outgrown))
            raise_tops(sizes);
        if constexpr (!IsFedByWarps)
            if (first_token + MLA_TILE > segment.length)
                clear_values(tile, segment.length - first_token);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            weights[i] = exp2_fast(weights[i] - row_max[mine_of(i)]);
            total[mine_of(i)] += weights[i];
        }
        store_weights(tile, weights);
        publish();
        Engine::template accumulate<LATENT>(sums, tile, shared.weights_of(tile));
    }

    template <bsk_dtype Out>
    DEVICE void store_rows() {
#pragma unroll
        for (int m = 0; m < MINE; m++) {
            char *row = shared.destinations[row_in_group(m)].out;
            float factor = Engine::GAIN * normaliser(FORMAT == MLA_FP8 ? total[m] : rounded[m]);
            float values[2 * ROPE_PANEL];
#pragma unroll
            for (int i = 0; i < 2 * ROPE_PANEL; i++)
                values[i] = sums[i / 2][m / 2 * 4 + i % 2 * 2 + m % 2] * factor;
            if (row) {
                __builtin_assume(__isGlobal(row));
                Engine::template store_channels<Out>(row, values);
            }
        }
    }

    DEVICE void finish() {
        auto add = [](float a, float b) { return a + b; };
        reduce_rows(total, add);
        if constexpr (FORMAT != MLA_FP8)
            reduce_rows(rounded, add);
        if (mla_segment_is_whole(segment))
            store_rows<Type>();
        else
            store_rows<BSK_F32>();
        int mine = thread() / 4;
        float2 row = {};
#pragma unroll
        for (int m = 0; m < MINE; m++) // registers cannot be indexed
            row = mine == m ? float2{row_max[m], total[m]} : row;
        if (mine < MINE)
            shared.destinations[row_in_group(mine)].store_lse(segment, row.x, row.y);
        __syncwarp();
    }
};
