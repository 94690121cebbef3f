// Block-sparse GEMM on Hopper.
//
// A persistent grid of two-block clusters. A cluster claims one part (layout.h) at a time, and each
// of its blocks computes 128 features by 256 tokens of it, one 128x64 tile of the weight a step.
//
//   dispatcher  one warp of block 0: claims the next part and posts it to the cluster
//   producer    one warp: loads this block's tokens, and multicasts half of the weight's tile
//   consumers   two warpgroups of 64 features each: wgmma, epilogue, and the last part's stores
#include "kernels/bsr/launch.h"
#include "kernels/bsr/layout.h"
#include "kernels/common/cluster.cuh"
#include "kernels/common/outbox.cuh"
#include "kernels/common/wgmma.cuh"

namespace {

constexpr int TOKENS = 256;
constexpr int STAGES = 4;
constexpr int CONSUMERS = 2;
constexpr int THREADS = (1 + CONSUMERS) * WARPGROUP;
constexpr int FEATURES = BSR_TILE_ROWS / CONSUMERS;
constexpr int PANEL_BYTES = 64 * BSR_TILE_COLS * 2; // 64 features, or 64 tokens, of one step

constexpr int CLAIM_LEAD = 6;  // steps before its last load at which a cluster claims another part
constexpr int STEPS_A_BOX = 4; // between two stores of the last part

struct Parameters {
    tensor_map x, y;
    bsr_plan plan;
    epilogue out;
    unsigned *claimed;
    uint32_t first_part, parts;
    int blocks;  // in a cluster
    bool y_maps; // TMA can store y
};

struct Stage {
    char w[BSR_TILE_BYTES];
    char x[TOKENS / 64 * PANEL_BYTES];
};

struct Shared {
    Stage stages[STAGES];
    OutStaging staging[CONSUMERS];
    Pipeline<STAGES> pipeline;
    Mailbox<bsr_part> mailbox;
};
static_assert(sizeof(Stage) % 1024 == 0 && sizeof(Shared) <= SM90_SHARED_BYTES);
static_assert(2 * TOKENS == BSR_PART_TOKENS);

DEVICE int block_rank(const Parameters &p) {
    return static_cast<int>(blockIdx.x) & (p.blocks - 1);
}

DEVICE int first_token(const Parameters &p, const bsr_part &part) {
    return part.token_block * BSR_PART_TOKENS + block_rank(p) * TOKENS;
}

DEVICE bool is_end(const bsr_part &part) {
    return part.row.count < 0;
}

// Every other wave of parts runs through its rows backwards. It then starts with the tiles that the
// last wave ended with, which L2 still holds.
DEVICE int tile_at(const Parameters &p, const bsr_part &part, int step) {
    return part.row.first +
           (part.token_block & p.plan.wave_blocks ? part.row.count - 1 - step : step);
}

// Each cluster starts on the part with its own number, and claims another after each. That makes
// `parts` claims in all, so the counter wraps back to 0 for the next launch.
DEVICE void dispatch(const Parameters &p, Shared &shared) {
    uint32_t index = blockIdx.x / p.blocks;
    for (uint32_t turn = 1; index < p.parts; turn++) {
        shared.mailbox.post(bsr_part_at(&p.plan, p.first_part + index), p.blocks);
        shared.mailbox.wait_empty(turn);
        if (lane_id() == 0)
            index = gridDim.x / p.blocks + atomicInc(p.claimed, p.parts - 1);
        index = uniform(index);
    }
    shared.mailbox.post({{0, 0, -1}, 0, 0}, p.blocks);
}

template <Major X>
DEVICE void load_stage(const Parameters &p, const bsr_part &part, int tile, int column,
                       Stage &stage, Barrier &full) {
    arrive_expecting(full, sizeof stage);
    int bytes = BSR_TILE_BYTES / p.blocks;
    int offset = block_rank(p) * bytes;
    bulk_multicast(stage.w + offset, p.plan.tiles + int64_t{tile} * BSR_TILE_BYTES + offset, bytes,
                   full, (1 << p.blocks) - 1);
    constexpr int boxes = X == Major::k ? 1 : TOKENS / 64;
#pragma unroll
    for (int box = 0; box < boxes; box++)
        box_load(stage.x + box * PANEL_BYTES, p.x.map,
                 p.x.at(part.batch, first_token(p, part) + box * 64, column * BSR_TILE_COLS), full);
}

template <Major X>
DEVICE void produce(const Parameters &p, Shared &shared) {
    Cursor<STAGES> cursor;
    for (uint32_t turn = 0;; turn++) {
        bsr_part part = shared.mailbox.read(turn);
        if (is_end(part))
            return;
        // The later the next part is claimed, the more evenly the clusters finish.
        int claim_at = max(part.row.count - CLAIM_LEAD, 0);
        if (part.row.count == 0)
            shared.mailbox.ask_for_next();
        int columns = 0; // each lane holds one of the next 32
        for (int step = 0; step < part.row.count; step++, cursor.advance()) {
            if (step == claim_at)
                shared.mailbox.ask_for_next();
            if (step % WARP == 0 && step + lane_id() < part.row.count)
                columns = p.plan.columns[tile_at(p, part, step + lane_id())];
            int column = __shfl_sync(ALL_LANES, columns, step % WARP);
            shared.pipeline.wait_empty(cursor);
            if (lane_id() == 0)
                load_stage<X>(p, part, tile_at(p, part, step), column, shared.stages[cursor.stage],
                              shared.pipeline.full[cursor.stage]);
        }
    }
}

// Sums one part, calling between_steps() while the tensor cores are busy.
template <bsk_dtype Type, Major X, class Chore>
DEVICE void multiply(const Parameters &p, Shared &shared, int consumer, int steps,
                     Cursor<STAGES> &cursor, float (&sums)[TOKENS / 2], Chore between_steps) {

    pin(sums);
    for (int step = 0; step < steps; step++, cursor.advance()) {
        const Stage &stage = shared.stages[cursor.stage];
        Operand<Major::k> w(stage.w + consumer * PANEL_BYTES);
        Operand<X> x(stage.x, PANEL_BYTES);
        shared.pipeline.wait_full(cursor);
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < BSR_TILE_COLS / 16; k++)
            wgmma<Type>(sums, w.at_step(k), x.at_step(k), true);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            release_in_cluster(shared.pipeline, cursor.previous_stage(), p.blocks);

        if (step % STEPS_A_BOX == 0)
            between_steps();
    }
    wgmma_wait<0>();
    pin(sums);
    if (steps > 0)
        release_in_cluster(shared.pipeline, cursor.previous_stage(), p.blocks);
}

template <bsk_dtype Type, Major X>
DEVICE void consume(const Parameters &p, Shared &shared, int consumer) {
    Outbox<TOKENS> outbox(p.y, shared.staging[consumer], 1 + consumer);
    Cursor<STAGES> cursor;
    for (uint32_t turn = 0;; turn++) {
        bsr_part part = shared.mailbox.read(turn);
        if (is_end(part))
            break;
        shared.mailbox.ask_for_next();

        float sums[TOKENS / 2] = {};
        multiply<Type, X>(p, shared, consumer, part.row.count, cursor, sums,
                          [&] { outbox.send_one(); });
        outbox.send_all();

        Corner tile = {part.batch, first_token(p, part),
                       part.row.index * BSR_TILE_ROWS + consumer * FEATURES};
        Corner mine = {tile.batch, tile.token, tile.feature + warp_id() % 4 * 16};
        epilogue_apply(sums, p.out, mine);
        if (!p.y_maps)
            epilogue_store(sums, p.out, mine);
        outbox.take(sums, p.out.y.dtype, tile, p.y_maps);
    }
    outbox.close();
}

template <bsk_dtype Type, Major X>
__global__ __launch_bounds__(THREADS, 1) void bsr_sm90(const __grid_constant__ Parameters p) {
    auto &shared = shared_memory<Shared>();
    if (threadIdx.x == 0) {
        map_prefetch(p.x.map);
        shared.pipeline.init(1, CONSUMERS * p.blocks);
        shared.mailbox.init((1 + CONSUMERS * 4) * p.blocks);
    }
    publish_barriers();

    int warp = warp_id();
    if (warp < 4) {
        registers_shrink<24>();
        if (warp == 0)
            produce<X>(p, shared);
        else if (warp == 1 && block_rank(p) == 0)
            dispatch(p, shared);
    } else {
        registers_grow<240>();
        consume<Type, X>(p, shared, warp / 4 - 1);
    }
    cluster_sync(); // the other block may still signal this one's barriers
}

const kernel kernels[] = {
    kernel_of(bsr_sm90<BSK_F16, Major::k>, THREADS, sizeof(Shared)),
    kernel_of(bsr_sm90<BSK_F16, Major::mn>, THREADS, sizeof(Shared)),
    kernel_of(bsr_sm90<BSK_BF16, Major::k>, THREADS, sizeof(Shared)),
    kernel_of(bsr_sm90<BSK_BF16, Major::mn>, THREADS, sizeof(Shared)),
};

} // namespace

const kernel_set bsr_sm90_kernels = {kernels, COUNT_OF(kernels), true};

bool bsr_launch_sm90(const gpu *gpu, const gemm *gemm, range parts, error *error) {
    const epilogue &out = gemm->out;
    Parameters p = {};
    p.plan = bsr_plan_for(gemm);
    p.out = out;
    p.claimed = gpu->claimed;
    p.first_part = static_cast<uint32_t>(parts.begin);
    p.parts = static_cast<uint32_t>(parts.end - parts.begin);
    p.blocks = out.tokens > TOKENS ? 2 : 1;
    // A TMA store clips at whole 16 bytes, so it would write past a line that ends in between.
    p.y_maps = matrix_is_aligned(&out.y) &&
               (matrix_is_transposed(&out.y) ? out.tokens : out.features) % 8 == 0;

    int x_lines = matrix_is_transposed(&gemm->x) ? BSR_TILE_COLS : TOKENS;
    if (!tensor_map_init(&p.x, &gemm->x, gemm->batch, out.tokens, gemm->depth, x_lines, error) ||
        (p.y_maps &&
         !tensor_map_init(&p.y, &out.y, gemm->batch, out.tokens, out.features, OUT_BOX, error)))
        return false;
    int64_t clusters = min64(p.parts, gpu->multiprocessors / p.blocks);
    return gpu_launch(gpu, bsr_kernel_for(&bsr_sm90_kernels, &gemm->x),
                      {clusters * p.blocks, p.blocks}, &p, error);
}
