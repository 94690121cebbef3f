// Quantises activations. With one scale a token, a whole block finds it. With a scale for each
// group, half a warp does.
//
// With few tokens the time is that of the trips to memory and of one thread's arithmetic. So a
// thread has several loads in flight, and several blocks share a token: each converts some of it.
#include "kernels/common/gpu.h"
#include "kernels/common/ptx.cuh"
#include "kernels/formats/element.h"
#include "kernels/ops/quantise/quantise.h"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int RUN = 8;              // neighbouring columns of one thread
constexpr int SPAN = RUN * THREADS; // the columns that a block takes at a time
constexpr int GROUP_LANES = SCALE_BLOCK / RUN;

struct Work {
    quantise job;
    int64_t first; // token, counted over the batch
    int blocks;    // for each token
    bool aligned;  // the rows of x and q are 16-byte aligned
};

// Four codes. Hopper's instruction rounds and saturates as float_to_e4m3() does.
template <bsk_dtype Code>
DEVICE uint32_t codes_of(const float *values) {
#if __CUDA_ARCH__ >= 890
    constexpr bool CONVERTS_TO_E4M3 = true;
#else
    constexpr bool CONVERTS_TO_E4M3 = false;
#endif
    uint32_t codes = 0;
    if constexpr (Code == BSK_E4M3 && CONVERTS_TO_E4M3) {
        asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
            "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
            : "=r"(codes)
            : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++)
            codes |= element_nearest(values[i], Code) << 8 * i;
    }
    return codes;
}

template <bsk_dtype Type>
class Quantiser {
  public:
    DEVICE explicit Quantiser(const Work &work)
        : work(work), job(work.job), batch((work.first + blockIdx.x / work.blocks) / job.tokens),
          token((work.first + blockIdx.x / work.blocks) % job.tokens),
          x(matrix_at(&job.x, batch, token, 0)), q(matrix_at(&job.q, batch, token, 0)) {
    }

    // Magnitudes are compared by their bits, which keeps their order and puts NaN last.
    DEVICE void run(uint32_t (&by_warp)[WARPS]) const {
        bool has_groups = job.groups > 1;
        int start = static_cast<int>(blockIdx.x % work.blocks) * SPAN;
        let_next_kernel_start();
        wait_for_previous_kernel();
        float scale = has_groups ? 0
                                 : scale_of(0, job.given_scales ? 0 : largest_in_row(by_warp),
                                            start + mine() == 0);
        for (; start < job.depth; start += work.blocks * SPAN) {
            int col = start + mine();
            Run run = load(col);
            if (has_groups)
                scale = scale_of(min(col, job.depth - 1) / SCALE_BLOCK, largest_in_group(run),
                                 col % SCALE_BLOCK == 0 && col < job.depth);
            store(run, scale, col);
        }
    }

  private:
    using Bits = std::conditional_t<Type == BSK_F32, uint32_t, uint16_t>;

    struct alignas(16) Run {
        Bits bits[RUN];

        DEVICE float operator[](int i) const {
            return load_as<Type>(reinterpret_cast<const char *>(&bits[i]));
        }
    };

    const Work &work;
    const quantise &job;
    int64_t batch, token;
    const char *x;
    char *q;

    static DEVICE int mine() {
        return RUN * static_cast<int>(threadIdx.x);
    }

    DEVICE bool is_whole(int col) const {
        return work.aligned && col + RUN <= job.depth;
    }

    // Zeros past the end.
    DEVICE Run load(int col) const {
        if (is_whole(col))
            return *reinterpret_cast<const Run *>(x + col * dtype_size(Type));
        Run run = {};
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (col + i < job.depth)
                run.bits[i] = reinterpret_cast<const Bits *>(x)[(col + i) * job.x.col_stride];
        return run;
    }

    static DEVICE uint32_t largest_of(const Run &run) {
        uint32_t largest = 0;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            largest = max(largest, float_bits(run[i]) & INT32_MAX);
        return largest;
    }

    static DEVICE uint32_t largest_in_group(const Run &run) {
        return __reduce_max_sync(((1U << GROUP_LANES) - 1) << (lane_id() & GROUP_LANES),
                                 largest_of(run));
    }

    DEVICE uint32_t largest_in_row(uint32_t (&by_warp)[WARPS]) const {
        constexpr int AT_ONCE = Type == BSK_F32 ? 2 : 4;
        uint32_t largest = 0;
        int whole = work.aligned ? job.depth - job.depth % RUN : 0;
        int col = mine();
        for (; col < whole; col += AT_ONCE * SPAN) {
            Run runs[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                runs[i] = *reinterpret_cast<const Run *>(x + min(col + i * SPAN, whole - RUN) *
                                                                 dtype_size(Type));
#pragma unroll
            for (const Run &run : runs)
                largest = max(largest, largest_of(run));
        }
        for (col = whole + mine(); col < job.depth; col += SPAN)
            largest = max(largest, largest_of(load(col)));
        by_warp[warp_id()] = __reduce_max_sync(ALL_LANES, largest);
        __syncthreads();
        return __reduce_max_sync(ALL_LANES, by_warp[lane_id() % WARPS]);
    }

    DEVICE float scale_of(int group, uint32_t largest, bool stores) const {
        auto *stored = reinterpret_cast<float *>(matrix_at(&job.scales, batch, token, group));
        if (job.given_scales)
            return *stored;
        float scale = scale_for(bits_float(largest), largest_code(job.q.dtype));
        if (stores)
            *stored = scale;
        return scale;
    }

    DEVICE void store(const Run &run, float scale, int col) const {
        float values[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++)
            values[i] = run[i] / scale;
        uint2 codes = job.q.dtype == BSK_I8
                          ? uint2{codes_of<BSK_I8>(values), codes_of<BSK_I8>(values + 4)}
                          : uint2{codes_of<BSK_E4M3>(values), codes_of<BSK_E4M3>(values + 4)};
        if (is_whole(col))
            *reinterpret_cast<uint2 *>(q + col) = codes;
        else
            for (int i = 0; i < min(RUN, job.depth - col); i++)
                q[col + i] = static_cast<char>((i < 4 ? codes.x : codes.y) >> 8 * (i % 4));
    }
};

__global__ __launch_bounds__(THREADS, 5) void quantise_tokens(const __grid_constant__ Work work) {
    __shared__ uint32_t by_warp[WARPS];
    with_float_type(work.job.x.dtype, [&](auto tag) { Quantiser<tag.type>(work).run(by_warp); });
}

const kernel kernels[] = {kernel_of(quantise_tokens, THREADS)};

} // namespace

const kernel_set quantise_kernels = {kernels, COUNT_OF(kernels), false};

bool quantise_launch(const gpu_context *context, const launch *launch, kernel_status *,
                     error *error) {
    const auto *quantise = static_cast<const struct quantise *>(job_parameters(launch->jobs[0]));
    int64_t tokens = launch->parts.end - launch->parts.begin;
    int64_t blocks =
        max64(min64(context->gpu->multiprocessors / tokens, ceil_div(quantise->depth, SPAN)), 1);
    Work work = {*quantise, launch->parts.begin, static_cast<int>(blocks),
                 matrix_has_aligned_rows(&quantise->x) && matrix_has_aligned_rows(&quantise->q)};
    return gpu_launch(context, kernels, {tokens * blocks, 0, true}, &work, error);
}
