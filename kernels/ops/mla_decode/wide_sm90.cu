// The wide kernel: MLA decode on Hopper for a group of 64 rows.
//
//   QK warpgroup   holds q in its registers: logits = q * tile', then the softmax's weights (P)
//   PV warpgroups  two, of 256 channels each: sums += weights * tile. They also load (wide.cuh)
//
// With q out of shared memory, three tiles fit. The QK warpgroup hands a tile's weights over only
// as it nears the end of the next tile's logits, so that PV overlaps that tile's softmax.
//
// A thread holds element [4j + 2h + e] = (row 16 * warp + 8h + lane / 4, 8j + 2 * (lane % 4) + e).
#include "kernels/common/wgmma.cuh"
#include "kernels/ops/mla_decode/wide_gather.cuh"
#include "kernels/ops/mla_decode/wide_tma.cuh"

namespace {

constexpr int ROWS = MLA_WIDE_ROWS;
constexpr int PV_WARPGROUPS = 2;
constexpr int PV_PANELS = ROPE_PANEL / PV_WARPGROUPS;
constexpr int THREADS = (1 + PV_WARPGROUPS) * WARPGROUP;

constexpr int HELD_K_BLOCKS = MLA_LATENT / 16 - 1; // of q, in the QK warpgroup's registers
constexpr int HAND_OVER_PANEL = 7; // QK hands the previous weights over before this panel

DEVICE int row_in_group(int half, unsigned thread = threadIdx.x) {
    return static_cast<int>(thread / WARP % 4 * 16 + thread % WARP / 4) + 8 * half;
}

// Where this lane's row of a warp's 16x16 square `index` lies in a panel, as ldmatrix counts them.
DEVICE uint32_t square_at(const char *panel, int index, unsigned thread = threadIdx.x) {
    int row = static_cast<int>(thread / WARP % 4 * 16 + thread % 16);
    return shared_address(panel) + (swizzled(row, static_cast<int>(thread / 16 % 2)) ^ index * 32);
}

// ---- The QK warpgroup ----

template <bsk_dtype Type, class Loader>
class QkWarpgroup {
  public:
    DEVICE QkWarpgroup(const mla_work &work, WideShared &shared) : work(work), shared(shared) {
    }

    DEVICE void run() {
        for (;;) {
            shared.loaded[cursor.stage].wait(cursor.phase);
            for (int half = 0; half < 2; half++)
                shared.factors[cursor.stage][row_in_group(half)] = GAIN * normaliser(total[half]);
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
    static constexpr float GAIN = Loader::FORMAT == MLA_NVFP4 ? NARROW_GAIN : 1;

    const mla_work &work;
    WideShared &shared;
    Cursor<WIDE_STAGES> cursor;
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

    DEVICE bool is_unscaled() const {
        return Loader::FORMAT == MLA_FP8 && uniform(shared.unscaled[cursor.stage].any());
    }

    // Adds a panel's share of the logits. The first panel replaces them.
    DEVICE void score(float (&logits)[32], Operand<Major::k> keys, int panel) const {
#pragma unroll
        for (int k = 0; k < 4; k++) {
            Operand<Major::k> some_keys = (keys + panel * PANEL_BYTES).at_k_block(k);
            if (panel == ROPE_PANEL)
                wgmma<Type>(logits, Operand<Major::k>(shared.q_rope).at_k_block(k), some_keys,
                            true);
            else if (4 * panel + k == HELD_K_BLOCKS)
                wgmma<Type>(logits, Operand<Major::k>::unswizzled(shared.q_rest), some_keys, true);
            else
                wgmma<Type>(logits, q[(4 * panel + k) % HELD_K_BLOCKS], some_keys, panel + k > 0);
        }
    }

    // The latent channels' share, with each group's rest of a scale. There are no registers for
    // separate sums, so after each group they are brought to the next one's scale.
    DEVICE void score_unscaled(float (&logits)[32], Operand<Major::k> keys) const {
        const float *scales = rest_scales(work, cursor.stage) + 2 * lane_id() * FP8_GROUPS;
#pragma unroll
        for (int group = 0; group < FP8_GROUPS; group++) {
            pin(logits);
            wgmma_begin();
            score(logits, keys, 2 * group);
            score(logits, keys, 2 * group + 1);
            wgmma_commit();
            float ratios[2]; // of tokens 2 * lane and the next
#pragma unroll
            for (int e = 0; e < 2; e++) {
                const float *own = &scales[e * FP8_GROUPS + group];
                ratios[e] = group + 1 < FP8_GROUPS ? __fdividef(own[0], own[1]) : own[0];
            }
            wgmma_wait<0>();
            pin(logits);
#pragma unroll
            for (int i = 0; i < 16; i++) {
                float ratio = __shfl_sync(ALL_LANES, ratios[i % 2], i / 2 * 4 + lane_id() % 4);
                logits[i / 2 * 4 + i % 2] *= ratio;
                logits[i / 2 * 4 + i % 2 + 2] *= ratio;
            }
        }
    }

    // As values, the codes may be rounded with the rest of their scales.
    DEVICE void scale_values(Tile &tile) const {
        int chunk = static_cast<int>(threadIdx.x % 64);
        const float *scales = rest_scales(work, cursor.stage) + chunk * 8 / FP8_GROUP;
#pragma unroll 2
        for (int token = static_cast<int>(threadIdx.x / 64); token < MLA_TILE; token += 2) {
            auto scaled = [scale = scales[token * FP8_GROUPS]](uint32_t pair) {
                return pack_pair<Type>(widen_pair<Type>(pair).x * scale,
                                       widen_pair<Type>(pair).y * scale);
            };
            uint4 codes = tile.chunk(token, chunk);
            tile.chunk(token, chunk) = {scaled(codes.x), scaled(codes.y), scaled(codes.z),
                                        scaled(codes.w)};
        }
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
        auto score_from = [&](int first) {
            pin(logits);
            wgmma_begin();
#pragma unroll
            for (int panel = first; panel < PANELS; panel++) {
                if (panel == max(HAND_OVER_PANEL, first))
                    hand_over.arrive_if(owed && !late);
                score(logits, keys, panel);
            }
            wgmma_commit();
            wgmma_wait<0>();
            pin(logits);
        };
        if (is_unscaled()) {
            score_unscaled(logits, keys);
            score_from(ROPE_PANEL);
        } else {
            score_from(0);
        }
    }

    DEVICE void mask_absent(float (&logits)[32]) const {
        TokenMask absent = shared.absent[cursor.stage];
        if (!absent.any())
            return;
        absent.words = {absent.words.x >> lane_id() % 4 * 2, absent.words.y >> lane_id() % 4 * 2};
#pragma unroll
        for (int i = 0; i < 32; i++)
            if (absent.has(i / 4 * 8 + i % 2))
                logits[i] = -INFINITY;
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
        float scale = work.decode.scale * (LOG2_E * GAIN);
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
            if (!Loader::GATHERS)
                clear_values(tile, length - first_token);
        }
        if (Loader::GATHERS)
            mask_absent(logits);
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
        if (is_unscaled())
            scale_values(tile);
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
    int thread = fresh_thread_id();
    float factor[] = {factors[row_in_group(0, thread)], factors[row_in_group(1, thread)]};
    if (__all_sync(ALL_LANES, factor[0] == 1 && factor[1] == 1))
        return;
#pragma unroll
    for (int i = 0; i < PV_PANELS * 32; i++)
        sums[i] *= factor[i / 2 % 2];
}

// Transposes through a stage that the QK warpgroup is done with, so that the stores are coalesced.
template <bsk_dtype Type>
DEVICE void store_whole(const mla_work &work, const Sums &sums, Tile &tile, int pv, int sequence) {
    int thread = fresh_thread_id();
#pragma unroll
    for (int square = 0; square < PV_PANELS * 4; square++) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs[i] = pack_pair<Type>(sums[8 * square + 2 * i], sums[8 * square + 2 * i + 1]);
        store_matrices<false>(square_at(tile.panel[pv * PV_PANELS], square % 4, thread) +
                                  square / 4 * PANEL_BYTES,
                              pairs);
    }
    int first = thread / WARP % 4 * 16;
    int row = group_id(work) * ROWS + first + thread % 16;
    auto *rows = reinterpret_cast<uint4 *>(
        row < work.rows ? row_of(work, work.decode.out, sequence, row) : nullptr);
    int chunk = pv * WARP + thread % WARP;
    __syncwarp();
#pragma unroll 4
    for (int i = 0; i < 16; i++)
        if (uint4 *to = from_lane(rows, i))
            __stcg(to + chunk, tile.chunk(first + i, chunk));
    fence_async_reads();
}

DEVICE void store_partial(const mla_work &work, const Sums &sums, int pv, int partial) {
    int thread = fresh_thread_id();
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int row = group_id(work) * ROWS + row_in_group(half, thread);
        auto *to = reinterpret_cast<float2 *>(work.partial_out) +
                   (partial * work.rows + row) * (MLA_LATENT / 2) + pv * PV_PANELS * 32 +
                   thread % 4;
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

template <bsk_dtype Type, class Loader>
DEVICE void sum(const mla_work &work, WideShared &shared, Loader loader, int pv) {
    Cursor<WIDE_STAGES> cursor;
    auto begin_stage = [&] { shared.scored[cursor.stage].wait(cursor.phase); };
    auto end_stage = [&] {
        __syncwarp();
        if (lane_id() < loader.cluster())
            arrive_at(shared.summed[cursor.stage], lane_id());
        shared.summed[cursor.stage].wait(cursor.phase);
        loader.load(cursor.stage);
        cursor.advance();
    };
    for (begin_stage(); !uniform(shared.contents[cursor.stage].is_end());) {
        mla_segment segment = uniform(shared.contents[cursor.stage].segment);
        int destination =
            uniform(mla_segment_is_whole(segment) ? segment.sequence : ~segment.partial);
        Sums sums = {};
        loader.advance(cursor.previous_stage());
        for (int tiles = segment.end - segment.first;; tiles--) {
            end_stage();
            begin_stage();
            scale_rows(sums, shared.factors[cursor.stage]);
            if (tiles == 0)
                break;
            add_values<Type>(sums, shared.tiles[cursor.stage], pv,
                             [&] { loader.advance(cursor.previous_stage()); });
        }
        if (destination >= 0)
            store_whole<Type>(work, sums, shared.tiles[cursor.stage], pv, destination);
        else
            store_partial(work, sums, pv, ~destination);
        __syncwarp();
    }
}

// `source` is what the loader is made from.
template <bsk_dtype Type, class Loader, class Source>
DEVICE void attend(const mla_work &work, const Source &source, int cluster) {
    auto &shared = shared_memory<WideShared>();
    if (threadIdx.x < WIDE_STAGES) {
        shared.copied[threadIdx.x].init(1);
        shared.loaded[threadIdx.x].init(
            Loader::GATHERS || Loader::FORMAT != MLA_16BIT ? LOADING_WARPS : 1);
        shared.scored[threadIdx.x].init(4);
        shared.summed[threadIdx.x].init(LOADING_WARPS * cluster);
    }
    publish_barriers();
    wait_for_schedule(work);
    int warp = uniform(fresh_thread_id() / WARP);
    if (warp < 4) {
        registers_grow<184>();
        QkWarpgroup<Type, Loader>(work, shared).run();
    } else {
        registers_shrink<160>();
        sum<Type>(work, shared, Loader(source, shared), warp / 4 - 1);
    }
    cluster_sync(); // the other block may still signal this one's barriers
}

template <bsk_dtype Type, mla_format Format>
__global__ __launch_bounds__(THREADS,
                             1) void mla_wide_tma(const __grid_constant__ mla_mapped_work p) {
    if (threadIdx.x < 2) {
        map_prefetch(map_of(p.q, threadIdx.x));
        map_prefetch(map_of(p.cache, threadIdx.x));
    }
    attend<Type, TmaLoader<Type, Format>>(p.work, p, p.cluster);
}

template <bsk_dtype Type, mla_format Format, int Room>
__global__ __launch_bounds__(THREADS, 1) void mla_wide(const __grid_constant__ Works<Room> works) {
    const mla_work &work = works.own();
    attend<Type, GatherLoader<Type, Format>>(work, work, 1);
}

template <class Function>
kernel wide_kernel(Function *function, mla_kind kind) noexcept {
    return kernel_of(function, THREADS, sizeof(WideShared), mla_kernel_key(kind));
}

#define KERNELS(type, format)                                                                      \
    wide_kernel(mla_wide_tma<type, format>, {type, format, ROWS, true}),                           \
        wide_kernel(mla_wide<type, format, 1>, {type, format, ROWS}),                              \
        wide_kernel(mla_wide<type, format, MERGED_JOBS>, {type, format, ROWS, false, true})

const kernel kernels[] = {KERNELS(BSK_F16, MLA_16BIT), KERNELS(BSK_BF16, MLA_16BIT),
                          KERNELS(BSK_F16, MLA_NVFP4), KERNELS(BSK_BF16, MLA_NVFP4),
                          KERNELS(BSK_BF16, MLA_FP8)};

} // namespace

const kernel_set mla_wide_kernels = {kernels, COUNT_OF(kernels), true};
