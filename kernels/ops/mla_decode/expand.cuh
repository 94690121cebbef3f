// Loads a cached token into registers, and expands it into a shared-memory tile of 16-bit values.
//
// Four lanes carry a token, and take turns at its 16-byte chunks. Neighbouring lanes have the same
// quarter of eight different tokens, which keeps their stores free of bank conflicts.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/kv_cache/fp8.h"
#include "kernels/kv_cache/nvfp4.h"
#include "kernels/ops/mla_decode/work.cuh"

constexpr int WARP_TOKENS = 8;

// FP8's scales are not applied to the tile: that would round. Attention applies them to its sums.
struct TileScales {
    float4 token[MLA_TILE];
};

DEVICE int quarter() {
    return lane_id() / WARP_TOKENS;
}

template <mla_format Format>
DEVICE void prefetch_token(const char *token) {
    constexpr int BYTES = mla_latent_bytes(Format);
#pragma unroll
    for (int line = 0; line * 128 < BYTES + 112; line += 4)
        prefetch_line(token + min((line + quarter()) * 128, BYTES - 1));
}

// Through L1: a quantised token starts within a sector, so one turn's loads overlap the next's.
DEVICE uint4 load_chunk(const char *from, int index) {
    return __ldca(reinterpret_cast<const uint4 *>(from) + index);
}

template <int Count>
DEVICE void load_turns(uint4 (&chunks)[Count], const char *from) {
#pragma unroll
    for (int turn = 0; turn < Count; turn++)
        chunks[turn] = load_chunk(from + 64 * turn, quarter());
}

// The tile's chunk for the `part`th of the `Parts` that a lane's chunk of this turn expands to.
template <int Parts>
DEVICE uint4 &expanded(Tile &tile, int row, int turn, int part) {
    // In this form, all of a lane's addresses follow from one.
    int own = quarter() * Parts;
    int constant = turn * 4 * Parts + part;
    uint32_t offset = (own / 8 * PANEL_BYTES + swizzled(row, own % 8)) ^ constant % 8 * 16;
    return *reinterpret_cast<uint4 *>(tile.panel[constant / 8] + offset);
}

template <bsk_dtype Type, mla_format Format>
struct Token;

template <bsk_dtype Type>
struct Token<Type, MLA_16BIT> {

    uint4 latent[16], rope[2];

    DEVICE Token(const char *latent_channels, const char *rope_channels) {
        load_turns(latent, latent_channels);
        load_turns(rope, rope_channels);
    }

    DEVICE void store(Tile &tile, TileScales &, int row) const {
#pragma unroll
        for (int turn = 0; turn < 18; turn++)
            expanded<1>(tile, row, turn, 0) = turn < 16 ? latent[turn % 16] : rope[turn % 2];
    }
};

// Its latent channels are F16 whatever the type: see NarrowAttention::LATENT.
template <bsk_dtype Type>
struct Token<Type, MLA_FP8> {

    uint4 codes[8], rope[2];
    float scale;

    DEVICE Token(const char *token, const char *) {
        load_turns(codes, token);
        load_turns(rope, token + FP8_ROPE_AT);
        scale = __ldca(reinterpret_cast<const float *>(token + FP8_SCALES_AT) + quarter());
    }

    static DEVICE uint32_t from_bf16(uint32_t pair) {
        return Type == BSK_BF16
                   ? pair
                   : pack_pair<Type>(widen_pair<BSK_BF16>(pair).x, widen_pair<BSK_BF16>(pair).y);
    }

    DEVICE void store(Tile &tile, TileScales &scales, int row) const {
        uint32_t nans = 0;
#pragma unroll
        for (int turn = 0; turn < 8; turn++) {
            expanded<2>(tile, row, turn, 0) = e4m3_chunk<BSK_F16>(codes[turn].x, codes[turn].y);
            expanded<2>(tile, row, turn, 1) = e4m3_chunk<BSK_F16>(codes[turn].z, codes[turn].w);
            nans |= e4m3_nans(codes[turn]);
        }
#pragma unroll
        for (int turn = 0; turn < 2; turn++) {
            uint4 c = rope[turn];
            expanded<1>(tile, row, 16 + turn, 0) =
                nan_if(nans, {from_bf16(c.x), from_bf16(c.y), from_bf16(c.z), from_bf16(c.w)});
        }
        reinterpret_cast<float *>(&scales.token[row])[quarter()] = scale * NARROW_GAIN;
    }
};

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

template <bsk_dtype Type>
struct Token<Type, MLA_NVFP4> {

    uint4 codes[4], rope, scales;

    DEVICE Token(const char *token, const char *) {
        load_turns(codes, token);
        rope = load_chunk(token + NVFP4_ROPE_AT, quarter());
        scales = load_chunk(token + NVFP4_SCALES_AT, quarter() % 2);
    }

    DEVICE void store(Tile &tile, TileScales &, int row) const {
        Nvfp4Scales<Type> own(scales);
#pragma unroll
        for (int turn = 0; turn < 4; turn++)
            own.expand(tile, row, turn, codes[turn]);
        own.expand_rope(tile, row, rope);
    }
};
