// How the wide kernel's loaders (wide.cuh) turn a quantised tile into 16-bit values.
//
// They copy a token's bytes into its own row of the stage, and one stage later expand them in
// place. So they need few registers, and no memory beside the ring. Of the panels that some codes
// expand to, they wait in the last.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/kv_cache/fp8.h"
#include "kernels/kv_cache/nvfp4.h"
#include "kernels/ops/mla_decode/expand.cuh"
#include "kernels/ops/mla_decode/wide.cuh"

// A lane's scales of an NVFP4 token. What it expands is the value / NARROW_GAIN.
template <bsk_dtype Type>
class Nvfp4Scales {
  public:
    // From chunk quarter % 2 of the scales. By nvfp4_scale_at(), a turn's two blocks have bytes
    // 2 * turn + quarter / 2 of each of its halves.
    DEVICE explicit Nvfp4Scales(uint4 chunk)
        : first(permute(chunk.x, chunk.y, every_other())),
          second(permute(chunk.z, chunk.w, every_other())) {
    }

    DEVICE void expand(Tile &tile, int row, int turn, uint4 codes) const {
        expanded<4>(tile, row, turn, 0) = e2m1_times<Type>(codes.x, e2m1_factor<Type>(first, turn));
        expanded<4>(tile, row, turn, 1) = e2m1_times<Type>(codes.y, e2m1_factor<Type>(first, turn));
        expanded<4>(tile, row, turn, 2) =
            e2m1_times<Type>(codes.z, e2m1_factor<Type>(second, turn));
        expanded<4>(tile, row, turn, 3) =
            e2m1_times<Type>(codes.w, e2m1_factor<Type>(second, turn));
    }

    DEVICE void expand_rope(Tile &tile, int row, uint4 codes) const {
        uint32_t nans = e4m3_nans(codes) | e4m3_nans(first) | e4m3_nans(second);
        expanded<2>(tile, row, 8, 0) = nan_if(nans, e4m3_chunk<Type>(codes.x, codes.y));
        expanded<2>(tile, row, 8, 1) = e4m3_chunk<Type>(codes.z, codes.w);
    }

  private:
    uint32_t first, second;

    static DEVICE uint32_t every_other() {
        return quarter() / 2 ? 0x7531 : 0x6420;
    }
};

// The bytes of a token that a panel is loaded with. There may be none.
struct PanelSource {
    int offset, bytes;
};

// For a format: source_of(panel), and expand(), which takes lanes as expand.cuh does. A token that
// is past its sequence's end may hold anything.
template <bsk_dtype Type, mla_format Format>
struct InPlace;

template <bsk_dtype Type>
struct InPlace<Type, MLA_16BIT> {
    // RoPE's channels have an address of their own.
    static constexpr DEVICE PanelSource source_of(int panel) {
        return {panel % ROPE_PANEL * 128, 128};
    }
};

template <>
struct InPlace<BSK_BF16, MLA_FP8> {
    static constexpr DEVICE PanelSource source_of(int panel) {
        if (panel == 0)
            return {FP8_SCALES_AT, 4 * FP8_GROUPS};
        return panel == ROPE_PANEL ? PanelSource{FP8_ROPE_AT, 128}
                                   : PanelSource{panel / 2 * FP8_GROUP, panel % 2 * FP8_GROUP};
    }

    // The power of two that the tile takes from a scale, as e4m3_bits() needs it; and the rest.
    static DEVICE uint32_t split(float scale, float &rest) {
        constexpr uint32_t SIGN = 1U << 31;
        uint32_t sign = __float_as_uint(scale) & SIGN;
        uint32_t exponent = min(__float_as_uint(scale) >> 23 & 0xFF, 254U - 120);
        rest = exponent ? scale * __uint_as_float(sign | (254 - exponent) << 23) : 1;
        return exponent ? (sign >> 16 | (exponent + 120) << 7) * BOTH : 0;
    }

    static DEVICE uint4 scaled(uint32_t low, uint32_t high, uint32_t factor) {
        auto pair = [=](uint32_t codes, int first) {
            return multiply_pairs<BSK_BF16>(e4m3_bits<BSK_BF16>(codes, first, first + 1), factor);
        };
        return {pair(low, 0), pair(low, 2), pair(high, 0), pair(high, 2)};
    }

    static DEVICE void expand(const mla_work &work, WideShared &shared, int stage, int row,
                              bool exists) {
        Tile &tile = shared.tiles[stage];
        float rest;
        uint32_t own = split(
            exists ? reinterpret_cast<const float *>(&tile.chunk(row, 0))[quarter()] : 0, rest);
        rest_scales(work, stage)[4 * row + quarter()] = rest;
        shared.unscaled[stage].store(row / WARP_TOKENS, rest != 1);
        auto codes_of = [&](int turn) {
            return expanded<1>(tile, row, (turn | 1) * 2 + turn % 2, 0);
        };
        uint32_t nans = 0;
        uint32_t factor = 0;
        uint4 next = codes_of(0);
#pragma unroll
        for (int turn = 0; turn < 8; turn++) {
            uint4 codes = next;
            if (turn % 2 == 0)
                factor = __shfl_sync(ALL_LANES, own, turn / 2 * WARP_TOKENS + row % WARP_TOKENS);
            __syncwarp();
            if (turn < 7)
                next = codes_of(turn + 1);
            nans |= e4m3_nans(codes);
            expanded<2>(tile, row, turn, 0) = scaled(codes.x, codes.y, factor);
            expanded<2>(tile, row, turn, 1) = scaled(codes.z, codes.w, factor);
        }
        if (nans)
            expanded<1>(tile, row, 2 * ROPE_PANEL, 0) = nan_if(nans, {});
    }
};

// The whole tile is the value / NARROW_GAIN.
template <bsk_dtype Type>
struct InPlace<Type, MLA_NVFP4> {
    static constexpr DEVICE PanelSource source_of(int panel) {
        return {panel / 4 * 128, panel == ROPE_PANEL ? MLA_NVFP4_BYTES - NVFP4_ROPE_AT
                                 : panel % 4 == 3    ? 128
                                                     : 0};
    }

    static DEVICE void expand(const mla_work &, WideShared &shared, int stage, int row, bool) {
        Tile &tile = shared.tiles[stage];
        Nvfp4Scales<Type> scales(tile.chunk(row, 8 * ROPE_PANEL + MLA_ROPE / 16 + quarter() % 2));
        uint4 rope = expanded<1>(tile, row, 2 * ROPE_PANEL, 0);
        auto codes_of = [&](int turn) {
            return expanded<1>(tile, row, (turn / 2 * 4 + 3) * 2 + turn % 2, 0);
        };
        uint4 next = codes_of(0);
        __syncwarp();
        scales.expand_rope(tile, row, rope);
#pragma unroll
        for (int turn = 0; turn < 4; turn++) {
            uint4 codes = next;
            __syncwarp();
            if (turn < 3)
                next = codes_of(turn + 1);
            scales.expand(tile, row, turn, codes);
        }
    }
};

// The row that this lane expands, in a warp of the PV warpgroups.
DEVICE int own_row() {
    int thread = fresh_thread_id();
    return (thread / WARP + 4) % LOADING_WARPS * WARP_TOKENS + thread % WARP_TOKENS;
}
