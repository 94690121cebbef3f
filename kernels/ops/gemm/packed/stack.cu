// A block copies a span of one token, and a thread 16 bytes.
#include "kernels/ops/gemm/packed/stack.h"
#include "kernels/ops/merged.cuh"

namespace {

struct Stack : ShortKernel {
    static constexpr int THREADS = 16 * WARP;
    static constexpr bool WARMS = true;

    struct Work {
        const int4 *from;
        int4 *to;
        int64_t from_stride, to_stride;
        int chunks, spans; // of a token
    };

    static DEVICE void run(const Work &work, int block, Pass pass) {
        int token = block / work.spans;
        int chunk = block % work.spans * THREADS + static_cast<int>(threadIdx.x);
        const int4 *from = &work.from[token * work.from_stride + chunk];
        int4 *to = &work.to[token * work.to_stride + chunk];
        pass.wait();
        if (pass.is_real && chunk < work.chunks)
            *to = __ldcg(from);
    }
};

const kernel kernels[] = {MERGED_KERNELS(Stack)};

} // namespace

const kernel_set stack_kernels = {kernels, COUNT_OF(kernels), false};

bool stack_x(const gpu_context *context, const gemm *gemms, int count, matrix to, error *error) {
    int64_t chunk_elements = dtype_is_8_bit(to.dtype) ? 16 : 8;
    auto chunks = static_cast<int>(ceil_div(gemms->depth, chunk_elements));
    auto spans = static_cast<int>(ceil_div(chunks, Stack::THREADS));
    MergedLaunch<Stack> merged;
    for (const gemm *gemm = gemms; gemm < gemms + count; gemm++) {
        merged.add({reinterpret_cast<const int4 *>(gemm->x.data), reinterpret_cast<int4 *>(to.data),
                    gemm->x.row_stride / chunk_elements, to.row_stride / chunk_elements, chunks,
                    spans},
                   int64_t{gemm->out.tokens} * spans);
        to = matrix_from(to, 0, gemm->out.tokens, 0);
    }
    return merged.launch(context, kernels, error);
}
