// The wide kernel: MLA decode on Hopper for a group of 64 rows, on a 16-bit cache in pages of 16
// tokens or more.
//
//   QK warpgroup   holds q in its registers: logits = q * tile', then the softmax's weights (P)
//   PV warpgroups  two, of 256 channels each: sums += weights * tile. They refill stages with TMA
//
// With q out of shared memory, three tiles fit. The QK warpgroup hands a tile's weights over only
// as it nears the end of the next tile's logits, so that PV overlaps that tile's softmax. A
// segment's queries come through the same ring, in the stage before its tiles. If the groups of
// rows are even in number, two form a cluster, and each loads half of every tile for both.
//
// A thread holds element [4j + 2h + e] = (row 16 * warp + 8h + lane / 4, 8j + 2 * (lane % 4) + e).
#include "kernels/common/wgmma.cuh"
#include "kernels/ops/mla_decode/boxes.cuh"

namespace {

constexpr int ROWS = MLA_WIDE_ROWS;
constexpr int STAGES = 3;
constexpr int PV_WARPGROUPS = 2;
constexpr int PV_PANELS = ROPE_PANEL / PV_WARPGROUPS;
constexpr int THREADS = (1 + PV_WARPGROUPS) * WARPGROUP;

constexpr int HELD_K_BLOCKS = MLA_LATENT / 16 - 1; // of q, in the QK warpgroup's registers
constexpr int PANEL_BYTES = sizeof(Tile) / PANELS;
constexpr int HAND_OVER_PANEL = 7; // QK hands the previous weights over before this panel

// What a stage holds: a tile of a segment, or with tile == first - 1 the segment's queries.
struct StageContents {
    mla_segment segment;
    int tile;

    DEVICE bool is_end() const {
        return !mla_segment_exists(segment);
    }

    DEVICE bool is_queries() const {
        return tile < segment.first;
    }

    DEVICE bool is_last() const {
        return tile + 1 == segment.end;
    }
};

struct Shared {
    Tile tiles[STAGES]; // once a tile is scored, its weights replace its RoPE panel
    alignas(1024) char q_rope[PANEL_BYTES];
    uint4 q_rest[ROWS / 8][2][8]; // the 16 latent channels that do not fit in registers
    // What to multiply each row's sums by before a stage: to follow a new largest logit, or in the
    // stage after a segment's last tile to turn them into its output.
    float factors[STAGES][ROWS];
    StageContents contents[STAGES];
    Barrier loaded[STAGES], scored[STAGES], summed[STAGES];
};
static_assert(sizeof(Shared) <= SM90_SHARED_BYTES && ROWS == MLA_TILE);

DEVICE int row_in_group(int half) {
    return static_cast<int>(threadIdx.x / WARP % 4) * 16 + 8 * half + lane_id() / 4;
}

// Where this lane's row of a warp's 16x16 square `index` lies in a panel, as ldmatrix counts them.
DEVICE uint32_t square_at(const char *panel, int index) {
    int row = static_cast<int>(threadIdx.x / WARP % 4) * 16 + lane_id() % 16;
    return shared_address(panel) + (swizzled(row, lane_id() / 16) ^ index * 32);
}

// The PV warpgroups' eight warps share the loading: a panel each, and RoPE for the last. Each keeps
// one of these, three stages ahead of its sums.
class Loader {
  public:
    DEVICE Loader(const mla_mapped_work &p, Shared &shared)
        : p(p), shared(shared), panel(warp_id() - 4) {
        begin_segment(first_segment(p.work));
#pragma unroll 1
        for (int stage = 0; stage < STAGES; stage++) {
            if (stage > 0)
                advance();
            load(stage);
        }
    }

    // All the slow work is here, for a time when the warp would be waiting anyway.
    DEVICE void advance() {
        if (contents.is_end())
            return;
        if (contents.is_last()) {
            begin_segment(segment_after(p.work, contents.segment.sequence));
            return;
        }
        contents.tile++;
        slot = mla_check_entry(&p.work.decode, contents.segment.sequence, entry, p.work.status);
        entry = entry_of_run(p, contents.segment, contents.tile + 1);
        // A stage is free too briefly to hide a trip to memory.
        if (p.prefetched_bytes && panel == 0 && slot.page >= 0)
            bulk_prefetch(lines_at(&p.work.decode.cache.latent, slot.page, slot.place, 0),
                          p.prefetched_bytes, Keep::least);
        __syncwarp();
    }

    DEVICE void load(int stage) {
        if (panel == 0 && lane_id() == 0) {
            shared.contents[stage] = contents;
            arrive_expecting(shared.loaded[stage], contents.is_end() ? 0 : sizeof(Tile));
        }
        __syncwarp();
        if (!contents.is_end()) {
            load_panel(stage, panel, false);
            if (panel == ROPE_PANEL - 1)
                load_panel(stage, ROPE_PANEL, true);
        }
    }

  private:
    const mla_mapped_work &p;
    Shared &shared;
    int panel;
    StageContents contents;
    mla_slot slot;   // the stage's
    mla_entry entry; // the next stage's

    DEVICE void begin_segment(mla_segment segment) {
        contents = {segment, segment.first - 1};
        slot = {segment.sequence, group_id(p.work) * ROWS};
        if (!contents.is_end())
            entry = entry_of_run(p, segment, segment.first);
    }

    DEVICE void load_panel(int stage, int index, bool rope) {
        char *to = run_in(p, shared.tiles[stage], index);
        if (contents.is_queries()) {
            if (lane_id() == 0)
                box_load(to, map_of(p.q, rope), box_at(index, slot), shared.loaded[stage]);
        } else if (((index ^ blockIdx.x) & (p.cluster - 1)) == 0 && has_run(p)) {
            box_multicast(to, map_of(p.cache, rope), box_at(index, slot), shared.loaded[stage],
                          (1 << p.cluster) - 1,
                          p.cluster == p.work.groups ? Keep::least : Keep::usual);
        }
        __syncwarp();
    }
};

// ---- The QK warpgroup ----

template <bsk_dtype Type>
class QkWarpgroup {
  public:
    DEVICE QkWarpgroup(const mla_work &work, Shared &shared) : work(work), shared(shared) {
    }

    DEVICE void run() {
        for (;;) {
            shared.loaded[cursor.stage].wait(cursor.phase);
            for (int half = 0; half < 2; half++)
                shared.factors[cursor.stage][row_in_group(half)] = normaliser(total[half]);
            mla_segment segment = uniform(shared.contents[cursor.stage].segment);
            if (!mla_segment_exists(segment))
                break;
            start();
            for (int tile = segment.first; tile < segment.end; tile++, cursor.advance()) {
                float logits[32] = {};
                find_logits(logits, tile > segment.first);
                compute_p(logits, tile * MLA_TILE, segment.length);
            }
            finish();
            __syncwarp(); // or the compiler assumes divergence, and avoids uniform registers
        }
        shared.scored[cursor.stage].arrive_as_warp();
    }

  private:
    static constexpr int BARRIER = 1;

    const mla_work &work;
    Shared &shared;
    Cursor<STAGES> cursor;
    uint32_t q[HELD_K_BLOCKS][4];
    float row_max[2];
    float total[2] = {}; // this thread's share, until finish()

    DEVICE void start() {
        Tile &queries = shared.tiles[cursor.stage];
#pragma unroll
        for (int first = 0; first < PANEL_BYTES / 16; first += WARPGROUP)
            reinterpret_cast<uint4 *>(shared.q_rope)[first + threadIdx.x] =
                reinterpret_cast<const uint4 *>(queries.panel[ROPE_PANEL])[first + threadIdx.x];
        int row = static_cast<int>(threadIdx.x % ROWS);
        int half = static_cast<int>(threadIdx.x / ROWS);
        shared.q_rest[row / 8][half][row % 8] = queries.chunk(row, 2 * HELD_K_BLOCKS + half);
#pragma unroll
        for (int k = 0; k < HELD_K_BLOCKS; k++)
            load_matrices<false>(q[k], square_at(queries.panel[0], k % 4) + k / 4 * PANEL_BYTES);
        fence_async_reads();
        threads_sync(BARRIER, WARPGROUP);
        shared.scored[cursor.stage].arrive_as_warp();
        cursor.advance();
        row_max[0] = row_max[1] = NO_LOGIT;
        total[0] = total[1] = 0;
    }

    // With `owed`, the previous tile's weights are still to be handed over.
    DEVICE void find_logits(float (&logits)[32], bool owed) {
        Barrier &loaded = shared.loaded[cursor.stage];
        // If this tile is late, hand over at once: the tensor cores would otherwise be idle.
        bool late = !loaded.has_ended(cursor.phase);
        Barrier &hand_over = shared.scored[cursor.previous_stage()];
        owed = owed && lane_id() == 0;
        hand_over.arrive_if(owed && late);
        loaded.wait(cursor.phase);
        Operand<Major::k> keys(shared.tiles[cursor.stage].panel);
        pin(logits);
        wgmma_begin();
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            if (panel == HAND_OVER_PANEL)
                hand_over.arrive_if(owed && !late);
#pragma unroll
            for (int k = 0; k < 4; k++) {
                Operand<Major::k> some_keys = (keys + panel * PANEL_BYTES).at_k_block(k);
                if (panel == ROPE_PANEL)
                    wgmma<Type>(logits, Operand<Major::k>(shared.q_rope).at_k_block(k), some_keys,
                                true);
                else if (4 * panel + k == HELD_K_BLOCKS)
                    wgmma<Type>(logits, Operand<Major::k>::unswizzled(shared.q_rest), some_keys,
                                true);
                else
                    wgmma<Type>(logits, q[(4 * panel + k) % HELD_K_BLOCKS], some_keys,
                                panel + k > 0);
            }
        }
        wgmma_commit();
        wgmma_wait<0>();
        pin(logits);
    }

    DEVICE void mask(float (&logits)[32], int first_token, int length) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = min(group_id(work) * ROWS + row_in_group(half), work.rows - 1);
            int visible = mla_visible(&work.decode, length, row / work.decode.heads) - first_token -
                          lane_id() % 4 * 2;
#pragma unroll
            for (int i = 0; i < 16; i++)
                if (i / 2 * 8 + i % 2 >= visible)
                    logits[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
        }
    }

    // Turns one row's logits into weights.
    DEVICE void online_softmax(float (&logits)[32], int half) {
        float scale = work.decode.scale * LOG2_E;
        float most[2] = {logits[2 * half], logits[2 * half + 1]};
#pragma unroll
        for (int i = 2; i < 16; i++)
            most[i % 2] = fmaxf(most[i % 2], logits[i / 2 * 4 + 2 * half + i % 2]);
        float highest = fmaxf(most[0], most[1]);
        for (int mask = 1; mask < 4; mask *= 2)
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, mask));
        highest = fmaxf(row_max[half], highest * scale);
        float rescale = exp2_fast(row_max[half] - highest);
        shared.factors[cursor.stage][row_in_group(half)] = rescale;
        row_max[half] = highest;
        total[half] *= rescale;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            float &logit = logits[i / 2 * 4 + 2 * half + i % 2];
            logit = exp2_fast(fmaf(logit, scale, -highest));
            total[half] += logit;
        }
    }

    DEVICE void compute_p(float (&logits)[32], int first_token, int length) {
        Tile &tile = shared.tiles[cursor.stage];
        threads_sync(BARRIER, WARPGROUP); // every warp has read the keys
        if (first_token + MLA_TILE > mla_visible(&work.decode, length, 0)) {
            mask(logits, first_token, length);
            clear_values(tile, length - first_token);
        }
        online_softmax(logits, 0);
        online_softmax(logits, 1);
#pragma unroll
        for (int square = 0; square < 4; square++) {
            uint32_t pairs[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                pairs[i] =
                    pack_pair<Type>(logits[8 * square + 2 * i], logits[8 * square + 2 * i + 1]);
            store_matrices<false>(square_at(tile.panel[ROPE_PANEL], square), pairs);
        }
        fence_async_reads();
        __syncwarp();
    }

    DEVICE void finish() {
        int stage = cursor.previous_stage();
#pragma unroll
        for (int i = 0; i < 4; i++)
            total[i % 2] += __shfl_xor_sync(ALL_LANES, total[i % 2], 1 + i / 2);
        int half = lane_id() % 2;
        const mla_segment &segment = shared.contents[stage].segment;
        Destination::of(work, segment, group_id(work) * ROWS + row_in_group(half))
            .store_lse(segment, half ? row_max[1] : row_max[0], half ? total[1] : total[0]);
        shared.scored[stage].arrive_as_warp();
    }
};

// ---- The PV warpgroups ----

using Sums = float[PV_PANELS * 32];

DEVICE void scale_rows(Sums &sums, const float (&factors)[ROWS]) {
    float factor[] = {factors[row_in_group(0)], factors[row_in_group(1)]};
    if (__all_sync(ALL_LANES, factor[0] == 1 && factor[1] == 1))
        return;
#pragma unroll
    for (int i = 0; i < PV_PANELS * 32; i++)
        sums[i] *= factor[i / 2 % 2];
}

// Transposes through a stage that the QK warpgroup is done with, so that the stores are coalesced.
template <bsk_dtype Type>
DEVICE void store_whole(const mla_work &work, const Sums &sums, Tile &tile, int pv,
                        const mla_segment &segment) {
#pragma unroll
    for (int square = 0; square < PV_PANELS * 4; square++) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs[i] = pack_pair<Type>(sums[8 * square + 2 * i], sums[8 * square + 2 * i + 1]);
        store_matrices<false>(
            square_at(tile.panel[pv * PV_PANELS], square % 4) + square / 4 * PANEL_BYTES, pairs);
    }
    int first = static_cast<int>(threadIdx.x / WARP % 4) * 16;
    int row = group_id(work) * ROWS + first + lane_id() % 16;
    auto rows = reinterpret_cast<uint64_t>(
        row < work.rows ? Destination::whole(work, segment, row).out : nullptr);
    int chunk = pv * WARP + lane_id();
    __syncwarp();
#pragma unroll 4
    for (int i = 0; i < 16; i++)
        // NOLINTNEXTLINE(performance-no-int-to-ptr): only integers can be shuffled.
        if (auto *to = reinterpret_cast<uint4 *>(__shfl_sync(ALL_LANES, rows, i)))
            __stcg(to + chunk, tile.chunk(first + i, chunk));
    fence_async_reads();
}

DEVICE void store_partial(const mla_work &work, const Sums &sums, int pv,
                          const mla_segment &segment) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int row = group_id(work) * ROWS + row_in_group(half);
        auto *to = reinterpret_cast<float2 *>(Destination::partial(work, segment, row).out) +
                   pv * PV_PANELS * 32 + lane_id() % 4;
        if (row < work.rows)
#pragma unroll
            for (int j = 0; j < PV_PANELS * 8; j++)
                to[4 * j] = {sums[4 * j + 2 * half], sums[4 * j + 2 * half + 1]};
    }
}

template <bsk_dtype Type, class Callback>
DEVICE void add_values(Sums &sums, const Tile &tile, int pv, Callback meanwhile) {
    Operand<Major::k> weights(tile.panel[ROPE_PANEL]);
    Operand<Major::mn> values(tile.panel[pv * PV_PANELS], PANEL_BYTES);
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < MLA_TILE / 16; k++)
        wgmma<Type>(sums, weights.at_k_block(k), values.at_k_block(k), true);
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
    pin(sums);
}

template <bsk_dtype Type>
DEVICE void sum(const mla_mapped_work &p, Shared &shared, int warp) {
    int pv = warp / 4 - 1;
    Loader loader(p, shared);
    Cursor<STAGES> cursor;
    auto begin_stage = [&] { shared.scored[cursor.stage].wait(cursor.phase); };
    auto end_stage = [&] {
        __syncwarp();
        if (lane_id() < p.cluster)
            arrive_at(shared.summed[cursor.stage], lane_id());
        shared.summed[cursor.stage].wait(cursor.phase);
        loader.load(cursor.stage);
        cursor.advance();
    };
    for (begin_stage(); !uniform(shared.contents[cursor.stage].is_end());) {
        mla_segment segment = uniform(shared.contents[cursor.stage].segment);
        Sums sums = {};
        loader.advance();
        for (int tiles = segment.end - segment.first;; tiles--) {
            end_stage();
            begin_stage();
            scale_rows(sums, shared.factors[cursor.stage]);
            if (tiles == 0)
                break;
            add_values<Type>(sums, shared.tiles[cursor.stage], pv, [&] { loader.advance(); });
        }
        if (mla_segment_is_whole(segment))
            store_whole<Type>(p.work, sums, shared.tiles[cursor.stage], pv, segment);
        else
            store_partial(p.work, sums, pv, segment);
        __syncwarp();
    }
}

template <bsk_dtype Type>
__global__ __launch_bounds__(THREADS, 1) void mla_wide(const __grid_constant__ mla_mapped_work p) {
    auto &shared = shared_memory<Shared>();
    if (threadIdx.x < 2) {
        map_prefetch(map_of(p.q, threadIdx.x));
        map_prefetch(map_of(p.cache, threadIdx.x));
    }
    if (threadIdx.x < STAGES) {
        shared.loaded[threadIdx.x].init(1);
        shared.scored[threadIdx.x].init(4);
        shared.summed[threadIdx.x].init(4 * PV_WARPGROUPS * p.cluster);
    }
    publish_barriers();
    wait_for_schedule(p);
    int warp = warp_id();
    if (warp < 4) {
        registers_grow<184>();
        QkWarpgroup<Type>(p.work, shared).run();
    } else {
        registers_shrink<160>();
        sum<Type>(p, shared, warp);
    }
    cluster_sync(); // the other block may still signal this one's barriers
}

const kernel kernels[] = {kernel_of(mla_wide<BSK_F16>, THREADS, sizeof(Shared)),
                          kernel_of(mla_wide<BSK_BF16>, THREADS, sizeof(Shared))};

} // namespace

const kernel_set mla_wide_kernels = {kernels, COUNT_OF(kernels), true};

const kernel *mla_wide_kernel(bsk_dtype dtype) {
    return &kernels[dtype == BSK_BF16 ? 1 : 0];
}
