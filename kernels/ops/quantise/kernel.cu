// Quantises activations. A block handles one token. With one scale a token the whole block works on
// the row; otherwise each warp takes a group.
#include "kernels/common/gpu.h"
#include "kernels/common/ptx.cuh"
#include "kernels/formats/element.h"
#include "kernels/ops/quantise/quantise.h"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int RUN = SCALE_BLOCK / WARP; // neighbouring columns of one thread

struct Work {
    quantise job;
    int64_t first; // token, counted over the batch
    bool aligned;  // the rows of x and q are 16-byte aligned
};

template <bsk_dtype Type>
class Quantiser {
  public:
    DEVICE explicit Quantiser(const Work &work)
        : job(work.job), aligned(work.aligned), batch((work.first + blockIdx.x) / job.tokens),
          token((work.first + blockIdx.x) % job.tokens), x(matrix_at(&job.x, batch, token, 0)),
          q(matrix_at(&job.q, batch, token, 0)) {
    }

    DEVICE void run(uint32_t (&by_warp)[WARPS]) const {
        if (job.groups == 1) {
            convert(0, RUN * static_cast<int>(threadIdx.x), job.depth, [&](uint32_t largest) {
                by_warp[warp_id()] = largest;
                __syncthreads();
                return __reduce_max_sync(ALL_LANES, by_warp[lane_id() % WARPS]);
            });
            return;
        }
        for (int group = warp_id(); group < job.groups; group += WARPS)
            convert(group, group * SCALE_BLOCK + RUN * lane_id(),
                    min((group + 1) * SCALE_BLOCK, job.depth),
                    [](uint32_t largest) { return largest; });
    }

  private:
    struct alignas(RUN *dtype_size(Type)) Run {
        char bytes[RUN][dtype_size(Type)];
    };

    const quantise &job;
    bool aligned;
    int64_t batch, token;
    const char *x;
    char *q;

    // Zeros past the end.
    DEVICE void load(float (&values)[RUN], int col) const {
        if (aligned && col + RUN <= job.depth) {
            Run run = *reinterpret_cast<const Run *>(x + col * dtype_size(Type));
#pragma unroll
            for (int i = 0; i < RUN; i++)
                values[i] = load_as<Type>(run.bytes[i]);
            return;
        }
#pragma unroll
        for (int i = 0; i < RUN; i++)
            values[i] = col + i < job.depth
                            ? load_as<Type>(x + (col + i) * job.x.col_stride * dtype_size(Type))
                            : 0;
    }

    DEVICE void store(uint32_t codes, int col) const {
        if (aligned && col + RUN <= job.depth)
            *reinterpret_cast<uint32_t *>(q + col) = codes;
        else
            for (int i = 0; i < min(RUN, job.depth - col); i++)
                q[col + i] = static_cast<char>(codes >> 8 * i);
    }

    // Magnitudes are compared by their bits, which keeps their order and puts NaN last.
    template <class Combine>
    DEVICE void convert(int group, int first, int end, Combine across_warps) const {
        auto *stored = reinterpret_cast<float *>(matrix_at(&job.scales, batch, token, group));
        float values[RUN];
        uint32_t largest = 0;
        for (int col = first; !job.given_scales && col < end; col += RUN * THREADS) {
            load(values, col);
#pragma unroll
            for (float value : values)
                largest = max(largest, float_bits(fabsf(value)));
        }
        largest = across_warps(__reduce_max_sync(ALL_LANES, largest));
        float scale =
            job.given_scales ? *stored : scale_for(bits_float(largest), largest_code(job.q.dtype));
        if (!job.given_scales && first == group * SCALE_BLOCK)
            *stored = scale;
        for (int col = first; col < end; col += RUN * THREADS) {
            uint32_t codes = 0;
            load(values, col);
#pragma unroll
            for (int i = 0; i < RUN; i++)
                codes |=
                    element_nearest(values[i] / scale, job.q.dtype == BSK_I8 ? BSK_I8 : BSK_E4M3)
                    << 8 * i;
            store(codes, col);
        }
    }
};

__global__ __launch_bounds__(THREADS) void quantise_tokens(const __grid_constant__ Work work) {
    __shared__ uint32_t by_warp[WARPS];
    with_float_type(work.job.x.dtype, [&](auto tag) { Quantiser<tag.type>(work).run(by_warp); });
}

const kernel kernels[] = {kernel_of(quantise_tokens, THREADS)};

} // namespace

const kernel_set quantise_kernels = {kernels, COUNT_OF(kernels), false};

bool quantise_launch(const gpu_context *context, const launch *launch, kernel_status *,
                     error *error) {
    const auto *quantise = static_cast<const struct quantise *>(job_parameters(launch->jobs[0]));
    range parts = launch->parts;
    Work work = {*quantise, parts.begin,
                 matrix_has_aligned_rows(&quantise->x) && matrix_has_aligned_rows(&quantise->q)};
    return gpu_launch(context, kernels, {parts.end - parts.begin}, &work, error);
}
