// The element-wise passes around cuBLASLt. A thread takes a few elements, and neighbouring threads
// write neighbouring addresses.
#include "kernels/common/epilogue.cuh"
#include "kernels/ops/gemm/dense/passes.h"

namespace {

constexpr int THREADS = 256;
constexpr int THREAD_ELEMENTS = 4;

// What a pass covers. It fits in scratch memory, so 32 bits count it.
struct Extent {
    uint32_t batch, rows, cols;
    bool rows_first;

    Extent(const matrix &written, int64_t batch, int64_t rows, int64_t cols)
        : batch(batch), rows(rows), cols(cols), rows_first(matrix_is_transposed(&written)) {
    }

    grid cover() const {
        return {ceil_div(int64_t{batch} * rows * cols, int64_t{THREADS} * THREAD_ELEMENTS), 0};
    }

    template <class Visit>
    DEVICE void for_each(Visit visit) const {
        uint32_t line = rows_first ? rows : cols;
#pragma unroll
        for (int pass = 0; pass < THREAD_ELEMENTS; pass++) {
            uint32_t i = (blockIdx.x * THREAD_ELEMENTS + pass) * THREADS + threadIdx.x;
            uint32_t matrix = i / (rows * cols);
            uint32_t within = i - matrix * rows * cols;
            if (matrix < batch)
                visit(matrix, rows_first ? within % line : within / line,
                      rows_first ? within / line : within % line);
        }
    }
};

struct Gather {
    Extent extent;
    matrix from, to;
};

__global__ void gather(const __grid_constant__ Gather p) {
    p.extent.for_each([&](int batch, int row, int col) {
        char *to = matrix_at(&p.to, batch, row, col);
        const char *from = matrix_at(&p.from, batch, row, col);
        if (dtype_is_8_bit(p.to.dtype))
            *to = *from;
        else
            *reinterpret_cast<uint16_t *>(to) = *reinterpret_cast<const uint16_t *>(from);
    });
}

struct Finish {
    Extent extent;
    matrix sums;
    epilogue out;

    DEVICE float scaled_sum(int batch, int token, int feature) const {
        if (!sums.data)
            return 0;
        int bits = *reinterpret_cast<const int *>(matrix_at(&sums, batch, token, feature));
        float sum = sums.dtype == BSK_I32 ? static_cast<float>(bits) : __int_as_float(bits);
        return sum * scale_at(&out.feature_scales, batch, feature, 0) *
               scale_at(&out.token_scales, batch, token, 0);
    }
};

__global__ void finish(const __grid_constant__ Finish p) {
    with_float_type(p.out.y.dtype, [&](auto tag) {
        constexpr bsk_dtype type = tag.type;
        p.extent.for_each([&](int batch, int token, int feature) {
            char *y = matrix_at(&p.out.y, batch, token, feature);
            float value = fmaf(p.out.alpha, p.scaled_sum(batch, token, feature),
                               bias_at(p.out, batch, feature));
            if (p.out.beta != 0)
                value = fmaf(p.out.beta, load_as<type>(y), value);
            store_as<type>(y, activate(value, p.out.activation));
        });
    });
}

const kernel kernels[] = {kernel_of(gather, THREADS), kernel_of(finish, THREADS)};

} // namespace

const kernel_set dense_pass_kernels = {kernels, COUNT_OF(kernels), false};

bool dense_gather(const gpu_context *context, matrix from, matrix to, int64_t batch, int64_t rows,
                  int64_t cols, error *error) {
    Gather p = {{to, batch, rows, cols}, from, to};
    return gpu_launch(context, &kernels[0], p.extent.cover(), &p, error);
}

bool dense_finish(const gpu_context *context, matrix sums, const epilogue *out, int64_t batch,
                  error *error) {
    Finish p = {{out->y, batch, out->tokens, out->features}, sums, *out};
    return gpu_launch(context, &kernels[1], p.extent.cover(), &p, error);
}
