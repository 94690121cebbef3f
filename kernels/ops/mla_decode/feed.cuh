// The narrow kernels in which warps fill the tiles, from any page size or list of slots.
//
// For a 16-bit cache, eight warps each hold their tokens of the next tile in registers until a
// stage is free. For a quantised one, a single warp copies the codes, and two blocks share a
// multiprocessor.
#pragma once

#include "kernels/ops/mla_decode/expand.cuh"
#include "kernels/ops/mla_decode/narrow.cuh"
#include "kernels/ops/mla_decode/narrow_codes.cuh"

// Finds some tokens of each tile, which lie a warp apart. It reads the page table one tile ahead of
// computing their addresses, and computes those one tile ahead of loading the tokens.
template <int Count>
class TokenFinder {
  public:
    const char *latent[Count], *rope[Count];
    bool is_absent[Count];
    bool exists; // false once the worker has no more tiles

    DEVICE TokenFinder(const mla_work &work, int first) : work(work), walk(work), first(first) {
        fetch();
        advance();
    }

    DEVICE void advance() {
        const mla_cache &cache = work.decode.cache;
#pragma unroll
        for (int i = 0; i < Count; i++) {
            mla_slot slot =
                mla_check_entry(&work.decode, walk.segment.sequence, entries[i], work.status);
            latent[i] = token_in(cache.latent, slot);
            rope[i] = token_in(cache.rope, slot);
            is_absent[i] = slot.page < 0;
        }
        exists = !walk.done();
        if (exists)
            walk.advance(work);
        fetch();
    }

  private:
    const mla_work &work;
    TileWalk walk;
    int first;
    mla_entry entries[Count];

    DEVICE void fetch() {
#pragma unroll
        for (int i = 0; i < Count; i++)
            entries[i] = mla_fetch_entry(&work.decode, walk.segment.sequence,
                                         walk.done() ? 0 : walk.segment.length,
                                         walk.tile * MLA_TILE + first + i * WARP);
    }
};

DEVICE void prefetch_token(const char *token) {
    constexpr int BYTES = mla_latent_bytes(MLA_16BIT);
#pragma unroll
    for (int line = 0; line * 128 < BYTES + 112; line += 4)
        prefetch_line(token + min((line + quarter()) * 128, BYTES - 1));
}

template <class Engine, class Shared>
DEVICE void feed_values(const mla_work &work, Shared &shared, int warp) {
    constexpr int TURNS = 2 * PANELS, LATENT_TURNS = 2 * ROPE_PANEL;
    Cursor<Engine::STAGES> cursor;
    int row = warp * WARP_TOKENS + lane_id() % WARP_TOKENS;
    for (TokenFinder<1> next(work, row); next.exists; cursor.advance()) {
        uint4 chunks[TURNS];
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            chunks[turn] = load_chunk((turn < LATENT_TURNS ? *next.latent : *next.rope) +
                                          turn % LATENT_TURNS * 64,
                                      quarter());
        bool is_absent = *next.is_absent;
        next.advance();
        prefetch_token(*next.latent);
        __syncwarp();
        shared.pipeline.wait_empty(cursor);
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            expanded<1>(shared.tiles[cursor.stage], row, turn, 0) = chunks[turn];
        shared.absent[cursor.stage].store(warp, is_absent);
        Engine::fence();
        shared.pipeline.full[cursor.stage].arrive_as_warp();
    }
}

template <class Engine, class Shared>
DEVICE void feed_codes(const mla_work &work, Shared &shared) {
    Cursor<Engine::STAGES> cursor;
    for (TokenFinder<2> next(work, lane_id()); next.exists; next.advance(), cursor.advance()) {
        shared.pipeline.wait_empty(cursor);
        shared.absent[cursor.stage].words = {__ballot_sync(ALL_LANES, next.is_absent[0]),
                                             __ballot_sync(ALL_LANES, next.is_absent[1])};
        Engine::copy(shared.tiles[cursor.stage], next.latent, shared.pipeline.full[cursor.stage]);
    }
    copy_async_finish();
}

template <class Engine>
constexpr int FEED_WARPS = Engine::FORMAT == MLA_16BIT ? MLA_TILE / WARP_TOKENS : 1;

// The whole kernel: the first warpgroup attends, and the other warps feed it.
template <class Engine, bsk_dtype Type, int Rows, int Room>
__global__ __launch_bounds__(
    WARPGROUP + FEED_WARPS<Engine> * WARP,
    mla_narrow_blocks(Engine::FORMAT)) void mla_narrow(const __grid_constant__ Works<Room> works) {
    using Attention = NarrowAttention<Engine, Type, Rows, true>;
    const mla_work &work = works.own();
    auto &shared = shared_memory<typename Attention::Shared>();
    if (threadIdx.x == 0)
        shared.pipeline.init(FEED_WARPS<Engine>, 4);
    __syncthreads();
    wait_for_schedule(work);
    int warp = warp_id();
    if (warp < 4) {
        Engine::take_registers();
        Attention(work, shared).run();
    } else if constexpr (Engine::FORMAT == MLA_16BIT) {
        Engine::give_registers();
        feed_values<Engine>(work, shared, warp - 4);
    } else {
        feed_codes<Engine>(work, shared);
    }
}

template <int SharedBytes, class Engine, bsk_dtype Type, int Rows, int Room>
kernel narrow_kernel() noexcept {
    using Shared = NarrowShared<Engine, Rows>;
    static_assert(sizeof(Shared) <= SharedBytes);
    return kernel_of(mla_narrow<Engine, Type, Rows, Room>, WARPGROUP + FEED_WARPS<Engine> * WARP,
                     sizeof(Shared), mla_kernel_key({Type, Engine::FORMAT, Rows, false, Room > 1}));
}

// For an initialiser: an engine's kernels for each type, lone and merged.
#define NARROW_KERNELS(shared_bytes, Engine, rows)                                                 \
    narrow_kernel<shared_bytes, Engine, BSK_F16, rows, 1>(),                                       \
        narrow_kernel<shared_bytes, Engine, BSK_F16, rows, MERGED_JOBS>(),                         \
        narrow_kernel<shared_bytes, Engine, BSK_BF16, rows, 1>(),                                  \
        narrow_kernel<shared_bytes, Engine, BSK_BF16, rows, MERGED_JOBS>()
