// The narrow kernel's engine (narrow.cuh) for the FP8 and NVFP4 caches, on any card.
//
// Expanded tiles would take more of shared memory's bandwidth than it has. So a tile stays in
// codes, and each product widens them to F16 in its own operands' registers. The order of the
// channels does not matter to either product, so lane 4g + q takes
//
//   as keys     of its warp's tokens g and g + 8: bytes 32q to 32q + 31 of each line of 128
//   as values   of tokens 2q, 2q + 1, 2q + 8 and 2q + 9 in each 16: channels 16g to 16g + 15 of its
//               warp's 128
#pragma once

#include "kernels/common/barrier.cuh"
#include "kernels/common/narrow_floats.cuh"
#include "kernels/kv_cache/fp8.h"
#include "kernels/kv_cache/nvfp4.h"
#include "kernels/ops/mla_decode/narrow_mma.cuh"
#include "kernels/ops/mla_decode/work.cuh"

// Tokens as the cache has them.
template <mla_format Format>
struct CodeTile {
    static constexpr int TOKEN_BYTES = mla_latent_bytes(Format);

    alignas(128) char tokens[MLA_TILE][TOKEN_BYTES];

    template <class Value>
    DEVICE Value at(int token, int offset) const {
        return *reinterpret_cast<const Value *>(&tokens[token][offset]);
    }

    DEVICE float fp8_scale(int token, int group) const {
        return at<float>(token, FP8_SCALES_AT + 4 * group);
    }
};

template <mla_format Format, int Stages>
class CodeEngine : public MmaEngine {
  public:
    static constexpr mla_format FORMAT = Format;
    static constexpr int STAGES = Stages;
    static constexpr float GAIN = Format == MLA_NVFP4 ? NARROW_GAIN : 1; // of the latent channels
    using Tile = CodeTile<Format>;

    // By a warp. Lane l has the addresses of tokens l and l + 32. It is one arrival at `full`.
    static DEVICE void copy(Tile &tile, const char *const (&from)[2], Barrier &full) {
#pragma unroll
        for (int half = 0; half < 2; half++)
#pragma unroll 1
            for (int token = lane_id() / 8; token < WARP; token += WARP / 8) {
                const char *its = from_lane(from[half], token);
                for (int at = lane_id() % 8 * 16; at < Tile::TOKEN_BYTES; at += 128)
                    copy_async(shared_address(&tile.tokens[half * WARP + token][at]), its + at);
                __syncwarp();
            }
        full.expect_copies();
        full.arrive_as_warp();
    }

    // Puts the `index`th 8 channels of a row where the lane that needs them finds them.
    static DEVICE void store_query(Panels<ROWS> &q, int row, int index, uint4 eight) {
        constexpr int EACH = LATENT_STEPS / LINES; // steps in a line
        bool is_rope = index >= 4 * LATENT_STEPS;
        int step = is_rope ? LATENT_STEPS + index % 2 : index / (4 * EACH) * EACH + index % EACH;
        if (Format == MLA_NVFP4 && !is_rope) // as e2m1_across() pairs them
            eight = {permute(eight.x, eight.z, 0x5410), permute(eight.x, eight.z, 0x7632),
                     permute(eight.y, eight.w, 0x5410), permute(eight.y, eight.w, 0x7632)};
        reinterpret_cast<uint4 *>(&q)[(step * ROWS + row) * 4 + index / (is_rope ? 2 : EACH) % 4] =
            eight;
    }

    template <bsk_dtype Type>
    static DEVICE void score_rope(float (&d)[8], const Tile &tile, const Panels<ROWS> &q) {
        Lane lane;
        Logits rope;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            TwoKeys keys(tile, lane,
                         Format == MLA_FP8 ? FP8_ROPE_AT + 32 * lane.q + 16 * i
                                           : NVFP4_ROPE_AT + 16 * lane.q);
            score_step<Type>(rope, q, LATENT_STEPS + i, [&](int half, int n) {
                if constexpr (Format == MLA_FP8)
                    return from_bf16<Type>(keys.word(half, n));
                else
                    return e4m3_as_f16(keys.word(half, 2 * i + n / 2), n % 2 * 2);
            });
        }
#pragma unroll
        for (int i = 0; i < 8; i++)
            d[i] = rope[i];
    }

    // Its queries are F16.
    static DEVICE void score_latent(float (&d)[8], const Tile &tile, const Panels<ROWS> &q) {
        Lane lane;
        if constexpr (Format == MLA_FP8) {
#pragma unroll 1
            for (int group = 0; group < FP8_GROUPS; group++)
                score_fp8_group(d, tile, q, group, lane);
        } else {
            Logits latent;
#pragma unroll 1
            for (int line = 0; line < LINES; line++)
                score_nvfp4_line(latent, tile, q, line, lane);
#pragma unroll
            for (int i = 0; i < 8; i++)
                d[i] = latent[i];
        }
    }

    // FP8's scales would round its codes, so the weights have them: a set for each warp's channels.
    template <bsk_dtype, int Weightings, int Bytes>
    static DEVICE void accumulate(float (&d)[8][8], const Tile &tile,
                                  const char (&weights)[Weightings][Bytes]) {
        Lane lane;
#pragma unroll 2
        for (int first = 0; first < MLA_TILE; first += 16) {
            uint32_t shares[4];
            load_square<false, true>(shares, weights[lane.warp % Weightings], 0, first / 8);
            const TwoValues values[] = {{tile, first + 2 * lane.q, lane},
                                        {tile, first + 2 * lane.q + 8, lane}};
#pragma unroll
            for (int i = 0; i < 8; i++)
                multiply<BSK_F16>(d[i],
                                  {values[0].at(2 * i), values[0].at(2 * i + 1),
                                   values[1].at(2 * i), values[1].at(2 * i + 1)},
                                  shares);
        }
    }

    // This thread's channels of a row, in the order of its sums.
    template <bsk_dtype Out>
    static DEVICE void store_channels(char *row, const float (&values)[16]) {
        auto *to = reinterpret_cast<Words<4> *>(row + 16 * (threadIdx.x / 4) * dtype_size(Out));
#pragma unroll
        for (int i = 0; i < dtype_size(Out); i++) {
            Words<4> chunk;
#pragma unroll
            for (int n = 0; n < 4; n++) {
                if constexpr (Out == BSK_F32)
                    chunk.at[n] = __float_as_uint(values[4 * i + n]);
                else
                    chunk.at[n] = pack_pair<Out>(values[8 * i + 2 * n], values[8 * i + 2 * n + 1]);
            }
            to[i] = chunk;
        }
    }

  private:
    static constexpr int LATENT_STEPS = MLA_LATENT / 32;    // in each, a lane has 8 channels
    static constexpr int LINES = Format == MLA_FP8 ? 4 : 2; // of a token's latent codes

    // Each product works its addresses out afresh, since there are no registers to keep them in.
    struct Lane {
        int thread = fresh_thread_id() % WARPGROUP;
        int warp = thread / WARP, g = thread % WARP / 4, q = thread % 4;

        DEVICE int key(int half) const {
            return 16 * warp + 8 * half + g;
        }
    };

    // 16 bytes of each of a lane's keys.
    class TwoKeys {
      public:
        DEVICE TwoKeys(const Tile &tile, Lane lane, int offset)
            : codes{tile.template at<Words<4>>(lane.key(0), offset),
                    tile.template at<Words<4>>(lane.key(1), offset)} {
        }

        DEVICE uint32_t word(int half, int index) const {
            return codes[half].at[index];
        }

      private:
        Words<4> codes[2];
    };

    template <bsk_dtype Type>
    static DEVICE uint32_t from_bf16(uint32_t pair) {
        float2 two = widen_pair<BSK_BF16>(pair);
        return Type == BSK_BF16 ? pair : pack_pair<Type>(two.x, two.y);
    }

    // What e2m1_across() is multiplied by, for a block of two tokens.
    static DEVICE uint32_t factors_of(const Tile &tile, int low, int high, int block) {
        auto scale = [&](int token) {
            return tile.template at<uint8_t>(token, nvfp4_scale_at(block));
        };
        return multiply_pairs<BSK_F16>(e4m3_as_f16(scale(low) | scale(high) << 8, 0),
                                       0x5400 * BOTH); // 2^14 / GAIN
    }

    // Two sets of sums, so that an mma need not wait for the one before it.
    struct Logits {
        float sums[2][8] = {};

        DEVICE float operator[](int i) const {
            return sums[0][i] + sums[1][i];
        }
    };

    // pair(half, n) gives the nth two of a key's 8 channels.
    template <bsk_dtype Type, class Pair>
    static DEVICE void score_step(Logits &d, const Panels<ROWS> &q, int step, Pair pair) {
        const auto *queries = reinterpret_cast<const Words<4> *>(&q) + step * ROWS * 4 + lane_id();
        const Words<4> rows[] = {queries[0], queries[WARP]};
#pragma unroll
        for (int n = 0; n < 4; n += 2)
            multiply<Type>(d.sums[n / 2], {pair(0, n), pair(1, n), pair(0, n + 1), pair(1, n + 1)},
                           {rows[0].at[n], rows[0].at[n + 1], rows[1].at[n], rows[1].at[n + 1]});
    }

    static DEVICE void score_fp8_group(float (&d)[8], const Tile &tile, const Panels<ROWS> &q,
                                       int group, Lane lane) {
        Logits unscaled;
#pragma unroll
        for (int step = 0; step < 4; step++) {
            TwoKeys keys(tile, lane, 128 * group + 32 * lane.q + step / 2 * 16);
            score_step<BSK_F16>(unscaled, q, 4 * group + step, [&](int half, int n) {
                return e4m3_as_f16(keys.word(half, step % 2 * 2 + n / 2), n % 2 * 2);
            });
        }
#pragma unroll
        for (int i = 0; i < 8; i++)
            d[i] = fmaf(unscaled[i], tile.fp8_scale(lane.key(i / 2 % 2), group), d[i]);
    }

    static DEVICE void score_nvfp4_line(Logits &d, const Tile &tile, const Panels<ROWS> &q,
                                        int line, Lane lane) {
#pragma unroll
        for (int step = 0; step < 8; step++) {
            TwoKeys keys(tile, lane, 128 * line + 32 * lane.q + step / 4 * 16);
            uint32_t factors =
                factors_of(tile, lane.key(0), lane.key(1), 16 * line + 4 * lane.q + step / 2);
            score_step<BSK_F16>(d, q, 8 * line + step, [&](int half, int n) {
                return multiply_pairs<BSK_F16>(e2m1_across(keys.word(half, step % 4), n),
                                               doubled(factors, half));
            });
        }
    }

    // This lane's 16 channels of a token and the next.
    class TwoValues {
      public:
        DEVICE TwoValues(const Tile &tile, int token, Lane lane) {
#pragma unroll
            for (int i = 0; i < 2; i++)
                codes[i] =
                    tile.template at<Codes>(token + i, (8 * lane.warp + lane.g) * sizeof(Codes));
            if constexpr (Format == MLA_NVFP4)
                factors = factors_of(tile, token, token + 1, 8 * lane.warp + lane.g);
        }

        DEVICE uint32_t at(int channel) const {
            int word = channel * WORDS / 16;
            auto both = [&](uint32_t pick) {
                return permute(codes[0].at[word], codes[1].at[word], pick);
            };
            if constexpr (Format == MLA_FP8)
                return e4m3_as_f16(both(channel / 2 % 2 ? 0x7362 : 0x5140), channel % 2 * 2);
            else
                return multiply_pairs<BSK_F16>(
                    e2m1_across(both(channel / 4 % 2 ? 0x7632 : 0x5410), channel % 4), factors);
        }

      private:
        static constexpr int WORDS = LINES;
        using Codes = Words<WORDS>;

        Codes codes[2];
        uint32_t factors = 0;
    };
};
