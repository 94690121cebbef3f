// Block-sparse GEMM on any card from sm_80 on, and for any strides and alignment.
//
// Four blocks share a part (layout.h). Each computes 128 features by 128 tokens, one 128x64 tile of
// the weight a step, through three cp.async stages. Its eight warps take 32 features by 64 tokens.
#include "kernels/bsr/launch.h"
#include "kernels/bsr/layout.h"
#include "kernels/common/epilogue.cuh"

namespace {

constexpr int TOKENS = 128;
constexpr int STAGES = 3;
constexpr int THREADS = 8 * WARP;
constexpr int PART_BLOCKS = BSR_PART_TOKENS / TOKENS;
constexpr int PANEL_BYTES = 64 * BSR_TILE_COLS * 2; // 64 tokens of one step
constexpr int CHUNKS = BSR_TILE_BYTES / 16;         // of a stage's w, and of its x

struct Parameters {
    bsr_plan plan;
    matrix x;
    epilogue out;
    int depth;
    uint32_t first_part;
    bool x_aligned;
};

// A row of an x panel is a token, or if x is transposed a step of depth.
struct Stage {
    char w[BSR_TILE_BYTES];
    char x[TOKENS / 64][PANEL_BYTES];
};

struct Shared {
    Stage stages[STAGES];
};
static_assert(sizeof(Stage::x) == CHUNKS * 16);
static_assert(sizeof(Shared) <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");

DEVICE void gather_chunk(char *to, const char *from, int64_t stride, int count) {
    for (int i = 0; i < 8; i++)
        reinterpret_cast<uint16_t *>(to)[i] =
            i < count ? reinterpret_cast<const uint16_t *>(from)[i * stride] : 0;
}

template <bool Transposed>
DEVICE void load_stage(const Parameters &p, Corner corner, int tile, Stage &stage) {
    const char *w = p.plan.tiles + int64_t{tile} * BSR_TILE_BYTES;
    int first_depth = p.plan.columns[tile] * BSR_TILE_COLS;
#pragma unroll
    for (int pass = 0; pass < CHUNKS / THREADS; pass++) {
        int i = pass * THREADS + static_cast<int>(threadIdx.x);
        copy_async(shared_address(stage.w + i * 16), w + i * 16);

        int panel = i / 512;
        int row = i / 8 % 64;
        int chunk = i % 8;
        int token = corner.token + panel * 64 + (Transposed ? chunk * 8 : row);
        int depth = first_depth + (Transposed ? row : chunk * 8);
        bool inside = token < p.out.tokens && depth < p.depth;
        int count = inside ? min(8, Transposed ? p.out.tokens - token : p.depth - depth) : 0;
        char *to = stage.x[panel] + swizzled(row, chunk);
        const char *from = inside ? matrix_at(&p.x, corner.batch, token, depth) : p.x.data;
        if (p.x_aligned)
            copy_async(shared_address(to), from, 2 * count);
        else
            gather_chunk(to, from, Transposed ? 1 : p.x.col_stride, count);
    }
}

template <bsk_dtype Type, bool Transposed>
DEVICE void multiply(const char *w, const char *x, float (&sums)[2][32]) {
    int row = lane_id() % 8;
    int low = lane_id() / 8 % 2;
    int high = lane_id() / 16;
#pragma unroll
    for (int k = 0; k < BSR_TILE_COLS / 16; k++) {
        uint32_t a[2][4];
#pragma unroll
        for (int f = 0; f < 2; f++)
            load_matrices<false>(a[f], shared_address(w) +
                                           swizzled(16 * f + 8 * low + row, 2 * k + high));
#pragma unroll
        for (int t = 0; t < 4; t++) {
            uint32_t b[4];
            load_matrices<Transposed>(
                b,
                shared_address(x) + (Transposed ? swizzled(16 * k + 8 * low + row, 2 * t + high)
                                                : swizzled(16 * t + 8 * high + row, 2 * k + low)));
#pragma unroll
            for (int f = 0; f < 2; f++) {
                mma<Type>(&sums[f][8 * t], a[f], b[0], b[1]);
                mma<Type>(&sums[f][8 * t + 4], a[f], b[2], b[3]);
            }
        }
    }
}

template <bsk_dtype Type, bool Transposed>
__global__ __launch_bounds__(THREADS, 1) void bsr_sm80(const __grid_constant__ Parameters p) {
    auto &shared = shared_memory<Shared>();
    bsr_part part = bsr_part_at(&p.plan, p.first_part + blockIdx.x / PART_BLOCKS);
    Corner corner = {part.batch,
                     part.token_block * BSR_PART_TOKENS +
                         static_cast<int>(blockIdx.x % PART_BLOCKS) * TOKENS,
                     part.row.index * BSR_TILE_ROWS};
    if (corner.token >= p.out.tokens)
        return;

    int features = warp_id() % 4 * 32;
    int panel = warp_id() / 4;
    float sums[2][32] = {};
    for (int step = 1 - STAGES; step < part.row.count; step++) {
        copy_async_wait<STAGES - 2>();
        __syncthreads(); // this step's stage has landed, and the last step's is free
        int ahead = step + STAGES - 1;
        if (ahead < part.row.count)
            load_stage<Transposed>(p, corner, part.row.first + ahead,
                                   shared.stages[ahead % STAGES]);
        copy_async_commit();
        if (step >= 0) {
            const Stage &stage = shared.stages[step % STAGES];
            multiply<Type, Transposed>(stage.w + features * 128, stage.x[panel], sums);
        }
    }

#pragma unroll
    for (int f = 0; f < 2; f++) {
        Corner mine = {corner.batch, corner.token + panel * 64, corner.feature + features + 16 * f};
        epilogue_apply(sums[f], p.out, mine);
        epilogue_store(sums[f], p.out, mine);
    }
}

const kernel kernels[] = {
    kernel_of(bsr_sm80<BSK_F16, false>, THREADS, sizeof(Shared)),
    kernel_of(bsr_sm80<BSK_F16, true>, THREADS, sizeof(Shared)),
    kernel_of(bsr_sm80<BSK_BF16, false>, THREADS, sizeof(Shared)),
    kernel_of(bsr_sm80<BSK_BF16, true>, THREADS, sizeof(Shared)),
};

} // namespace

const kernel_set bsr_sm80_kernels = {kernels, COUNT_OF(kernels), false};

bool bsr_launch_sm80(const gpu *gpu, const gemm *gemm, range parts, error *error) {
    Parameters p = {bsr_plan_for(gemm),
                    gemm->x,
                    gemm->out,
                    gemm->depth,
                    static_cast<uint32_t>(parts.begin),
                    matrix_is_aligned(&gemm->x)};
    return gpu_launch(gpu, bsr_kernel_for(&bsr_sm80_kernels, &gemm->x),
                      {(parts.end - parts.begin) * PART_BLOCKS, 0}, &p, error);
}
