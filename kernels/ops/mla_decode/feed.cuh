// Eight producer warps that fill a narrow kernel's tiles, from a cache of any format and page size.
// Each holds its eight tokens of the next tile in registers until a stage is free.
#pragma once

#include "kernels/ops/mla_decode/narrow.cuh"

constexpr int FEED_WARPS = MLA_TILE / WARP_TOKENS;

// Finds one token of each tile. It reads the page table one tile ahead of computing the address,
// and computes the address one tile ahead of loading the token.
class TokenFinder {
  public:
    const char *latent, *rope;
    bool is_absent;
    bool exists; // false once the worker has no more tiles

    DEVICE TokenFinder(const mla_work &work, int token) : work(work), walk(work), token(token) {
        fetch();
        advance();
    }

    DEVICE void advance() {
        const mla_cache &cache = work.decode.cache;
        mla_slot slot = mla_check_entry(&work.decode, walk.segment.sequence, entry, work.status);
        latent = token_in(cache.latent, slot);
        rope = token_in(cache.rope, slot);
        is_absent = slot.page < 0;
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

template <class Engine, bsk_dtype Type, mla_format Format, class Shared>
DEVICE void feed_by_warps(const mla_work &work, Shared &shared, int warp) {
    Cursor<Engine::STAGES> cursor;
    int row = warp * WARP_TOKENS + lane_id() % WARP_TOKENS;
    for (TokenFinder next(work, row); next.exists; cursor.advance()) {
        Token<Type, Format> token(next.latent, next.rope);
        bool is_absent = next.is_absent;
        next.advance();
        prefetch_token<Format>(next.latent);
        __syncwarp();
        shared.pipeline.wait_empty(cursor);
        token.store(shared.tiles[cursor.stage], shared.scales[cursor.stage], row);
        shared.absent[cursor.stage].store(warp, is_absent);
        Engine::fence();
        shared.pipeline.full[cursor.stage].arrive_as_warp();
    }
}

constexpr int FED_THREADS = WARPGROUP + FEED_WARPS * WARP;

// The whole kernel: the first warpgroup attends, and the other two feed it.
template <class Engine, bsk_dtype Type, mla_format Format, int Rows, int Room>
__global__ __launch_bounds__(FED_THREADS,
                             1) void mla_narrow(const __grid_constant__ Works<Room> works) {
    using Attention = NarrowAttention<Engine, Type, Format, Rows, true>;
    const mla_work &work = works.own();
    auto &shared = shared_memory<typename Attention::Shared>();
    if (threadIdx.x == 0)
        shared.pipeline.init(FEED_WARPS, 4);
    __syncthreads();
    wait_for_schedule(work);
    int warp = warp_id();
    if (warp < 4) {
        Engine::take_registers();
        Attention(work, shared).run();
    } else {
        Engine::give_registers();
        feed_by_warps<Engine, Type, Format>(work, shared, warp - 4);
    }
}

template <class Engine, bsk_dtype Type, mla_format Format, int Rows, int Room>
kernel narrow_kernel() noexcept {
    using Shared = NarrowShared<Rows, Engine::STAGES, Format>;
    static_assert(sizeof(Shared) <= Engine::SHARED_BYTES);
    return kernel_of(mla_narrow<Engine, Type, Format, Rows, Room>, FED_THREADS, sizeof(Shared),
                     mla_kernel_key({Type, Format, Rows, false, Room > 1}));
}

// For an initialiser: the kernels for each format, lone and merged.
#define NARROW_KERNELS_OF(Engine, Type, Rows, Room)                                                \
    narrow_kernel<Engine, Type, MLA_16BIT, Rows, Room>(),                                          \
        narrow_kernel<Engine, Type, MLA_FP8, Rows, Room>(),                                        \
        narrow_kernel<Engine, Type, MLA_NVFP4, Rows, Room>()
#define NARROW_KERNELS(Engine, Type, Rows)                                                         \
    NARROW_KERNELS_OF(Engine, Type, Rows, 1), NARROW_KERNELS_OF(Engine, Type, Rows, MERGED_JOBS)
