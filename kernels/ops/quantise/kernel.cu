// Quantises activations. With one scale a token, a whole block finds it. With a scale for each
// group, half a warp does.
//
// With few tokens the time is that of the trips to memory and of one thread's arithmetic. So a
// thread has several loads in flight, and several blocks share a token: each converts some of it.
#include "kernels/common/gpu.h"
#include "kernels/ops/quantise/codes.cuh"
#include "kernels/ops/quantise/quantise.h"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int SPAN = RUN * THREADS; // the columns that a block takes at a time

struct Work {
    quantise job;
    int64_t first; // token, counted over the batch
    int blocks;    // for each token
    bool aligned;  // the rows of x and q are 16-byte aligned
};

template <bsk_dtype Type>
class Quantiser {
  public:
    DEVICE explicit Quantiser(const Work &work)
        : work(work), job(work.job), batch((work.first + blockIdx.x / work.blocks) / job.tokens),
          token((work.first + blockIdx.x / work.blocks) % job.tokens),
          x(matrix_at(&job.x, batch, token, 0)), q(matrix_at(&job.q, batch, token, 0)) {
    }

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
                scale = scale_of(min(col, job.depth - 1) / SCALE_BLOCK,
                                 largest_in_group(largest_of(run)),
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
        return largest_in_block(largest, by_warp);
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
        uint2 codes = codes_of(run, scale, job.q.dtype);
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
