// Quantises activations. With one scale a token, a whole block finds it. With a scale for each
// group, half a warp does.
//
// With few tokens the time is that of the trips to memory and of one thread's arithmetic. So a
// thread has several loads in flight, and several blocks share a token: each converts some of it.
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/quantise/codes.cuh"
#include "kernels/ops/quantise/quantise.h"

namespace {

constexpr int WARPS = 8;
constexpr int SPAN = RUN * WARPS * WARP; // the columns that a block takes at a time

template <bsk_dtype Type>
class Quantiser {
  public:
    DEVICE Quantiser(const quantise &job, int index)
        : job(job), batch(index / job.tokens), token(index % job.tokens),
          x(matrix_at(&job.x, batch, token, 0)), q(matrix_at(&job.q, batch, token, 0)) {
    }

    DEVICE void run(TokenBlock block, uint32_t (&by_warp)[WARPS]) const {
        bool has_groups = job.groups > 1;
        int start = block.index * SPAN;
        float scale = has_groups ? 0
                                 : scale_of(0, job.given_scales ? 0 : largest_in_row(by_warp),
                                            start + mine() == 0);
        for (; start < job.depth; start += block.count * SPAN) {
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

    const quantise &job;
    int batch, token;
    const char *x;
    char *q;

    static DEVICE int mine() {
        return RUN * static_cast<int>(threadIdx.x);
    }

    DEVICE bool is_whole(int col) const {
        return job.aligned && col + RUN <= job.depth;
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
        int whole = job.aligned ? job.depth - job.depth % RUN : 0;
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

struct Quantise : ShortKernel {
    using Parameters = quantise;
    static constexpr int THREADS = WARPS * WARP, BLOCKS = 5;

    static int64_t blocks_a_token(const quantise &job, int64_t spare) {
        return max64(min64(spare, ceil_div(job.depth, SPAN)), 1);
    }

    static DEVICE void run(const quantise &job, TokenBlock block) {
        __shared__ uint32_t by_warp[WARPS];
        with_float_type(job.x.dtype, [&](auto tag) {
            Quantiser<tag.type>(job, block.token).run(block, by_warp);
        });
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<Quantise>)};

} // namespace

const kernel_set quantise_kernels = {kernels, COUNT_OF(kernels), false};

bool quantise_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                     error *error) {
    return launch_by_token<Quantise>(context, kernels, launch, statuses, error);
}
