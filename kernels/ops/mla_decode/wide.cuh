// The wide kernel's shared memory: a ring of three stages, between its loader and its arithmetic.
//
// A segment's queries come through the ring too, in the stage before its tiles. The PV warpgroups'
// eight warps each keep a loader, three stages ahead of their sums. A loader has:
//
//   load(stage)        starts to fill a stage that is free
//   advance(loading)   completes that stage, and moves on. All of its slow work is here
//   cluster()          the blocks that share its loads
//   FORMAT             of the cache
//   GATHERS            whether it finds each token on its own. It then fills in `absent`
#pragma once

#include "kernels/common/sm90.cuh"
#include "kernels/ops/mla_decode/work.cuh"

constexpr int WIDE_STAGES = 3;
constexpr int LOADING_WARPS = 8;

// What a stage holds: a tile of a segment, or with tile == first - 1 the segment's queries.
struct StageContents {
    mla_segment segment;
    int tile;

    static DEVICE StageContents queries_of(const mla_segment &segment) {
        return {segment, segment.first - 1};
    }

    DEVICE bool is_end() const {
        return !mla_segment_exists(segment);
    }

    DEVICE bool is_queries() const {
        return tile < segment.first;
    }

    // Moves on to the segment's next tile, or else to the next segment's queries.
    DEVICE void advance(const mla_work &work) {
        if (++tile == segment.end)
            *this = queries_of(segment_after(work, segment));
    }
};

struct WideShared {
    Tile tiles[WIDE_STAGES]; // once a tile is scored, its weights replace its RoPE panel
    alignas(1024) char q_rope[PANEL_BYTES];
    uint4 q_rest[MLA_WIDE_ROWS / 8][2][8]; // the 16 latent channels that do not fit in registers
    // What to multiply each row's sums by before a stage: to follow a new largest logit, or in the
    // stage after a segment's last tile to turn them into its output.
    float factors[WIDE_STAGES][MLA_WIDE_ROWS];
    StageContents contents[WIDE_STAGES];
    TokenMask absent[WIDE_STAGES];
    TokenMask unscaled[WIDE_STAGES]; // FP8 tokens that have rest_scales() other than 1
    Barrier copied[WIDE_STAGES];     // by TMA, for a tile that is still to be expanded
    Barrier loaded[WIDE_STAGES], scored[WIDE_STAGES], summed[WIDE_STAGES];
};
static_assert(sizeof(WideShared) <= SM90_SHARED_BYTES && MLA_WIDE_ROWS == MLA_TILE);

// A tile of BF16 has an FP8 code times the power of two in its scale, which is exact. That is
// usually the whole scale. The rest of it lies in global memory, by token and then by group of
// channels.
DEVICE float *rest_scales(const mla_work &work, int stage) {
    static_assert(MLA_REST_SCALES == WIDE_STAGES * MLA_TILE * 4);
    return work.rest_scales + (blockIdx.x * WIDE_STAGES + stage) * MLA_TILE * 4;
}
