// Eight producer warps that fill a narrow kernel's tiles, from a cache of any format and page size.
// Each holds its eight tokens of the next tile in registers until a stage is free.
#pragma once

#include "kernels/ops/mla_decode/narrow.cuh"

constexpr int FEED_WARPS = MLA_TILE / WARP_TOKENS;

// What stands in for a token that is not there.
static __device__ const uint4 no_token[2 * MLA_LATENT / sizeof(uint4)] = {};

// Finds one token of each tile. It reads the page table one tile ahead of computing the address,
// and computes the address one tile ahead of loading the token.
class TokenFinder {
  public:
    const char *latent, *rope;
    bool exists; // false once the worker has no more tiles

    DEVICE TokenFinder(const mla_work &work, int token) : work(work), walk(work), token(token) {
        fetch();
        advance();
    }

    DEVICE void advance() {
        const mla_cache &cache = work.decode.cache;
        mla_slot slot = mla_check_entry(&work.decode, walk.segment.sequence, entry, work.status);
        const char *none = reinterpret_cast<const char *>(no_token);
        latent = slot.page < 0 ? none : lines_at(&cache.latent, slot.page, slot.place, 0);
        rope = slot.page < 0 ? none : lines_at(&cache.rope, slot.page, slot.place, 0);
        exists = !walk.done();
        if (exists)
            walk.advance(work);
        fetch();
    }

  private:
    const mla_work &work;
    TileWalk walk;
    int token;
    mla_entry entry;

    DEVICE void fetch() {
        entry =
            mla_fetch_entry(&work.decode, walk.segment.sequence,
                            walk.done() ? 0 : walk.segment.length, walk.tile * MLA_TILE + token);
    }
};

template <mla_format Format>
DEVICE void prefetch_token(const char *token) {
    constexpr int BYTES = mla_latent_bytes(Format);
#pragma unroll
    for (int line = 0; line * 128 < BYTES + 112; line += 4)
        prefetch_line(token + min((line + quarter()) * 128, BYTES - 1));
}

template <class Engine, bsk_dtype Type, mla_format Format, class Shared>
DEVICE void feed_by_warps(const mla_work &work, Shared &shared, int warp) {
    Cursor<Engine::STAGES> cursor;
    int row = warp * WARP_TOKENS + lane_id() % WARP_TOKENS;
    for (TokenFinder next(work, row); next.exists; cursor.advance()) {
        Token<Type, Format> token(next.latent, next.rope);
        next.advance();
        prefetch_token<Format>(next.latent);
        __syncwarp();
        shared.pipeline.wait_empty(cursor);
        token.store(shared.tiles[cursor.stage], shared.scales[cursor.stage], row);
        Engine::fence();
        shared.pipeline.full[cursor.stage].arrive_as_warp();
    }
}

constexpr int FED_THREADS = WARPGROUP + FEED_WARPS * WARP;

// The whole kernel: the first warpgroup attends, and the other two feed it.
template <class Engine, bsk_dtype Type, mla_format Format, int Rows>
__global__ __launch_bounds__(FED_THREADS,
                             1) void mla_narrow(const __grid_constant__ mla_mapped_work p) {
    using Attention = NarrowAttention<Engine, Type, Format, Rows, true>;
    auto &shared = shared_memory<typename Attention::Shared>();
    if (threadIdx.x == 0)
        shared.pipeline.init(FEED_WARPS, 4);
    __syncthreads();
    wait_for_schedule(p);
    int warp = warp_id();
    if (warp < 4) {
        Engine::take_registers();
        Attention(p.work, shared).run();
    } else {
        Engine::give_registers();
        feed_by_warps<Engine, Type, Format>(p.work, shared, warp - 4);
    }
}

template <class Engine, bsk_dtype Type, mla_format Format, int Rows>
kernel narrow_kernel() noexcept {
    using Shared = NarrowShared<Rows, Engine::STAGES, Format>;
    static_assert(sizeof(Shared) <= Engine::SHARED_BYTES);
    return kernel_of(mla_narrow<Engine, Type, Format, Rows>, FED_THREADS, sizeof(Shared));
}
