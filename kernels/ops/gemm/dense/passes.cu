// The element-wise passes around cuBLASLt. A thread takes a few elements, and neighbouring threads
// write neighbouring addresses.
#include "kernels/common/epilogue.cuh"
#include "kernels/ops/gemm/dense/passes.h"

namespace {

constexpr int THREADS = 256;
constexpr int THREAD_ELEMENTS = WARP * WARP / THREADS;

// What the epilogue covers. It fits in scratch memory, so 32 bits count it.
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
    matrix from, to;
    int rows, cols;
    unsigned down, across; // in squares
};

// A block copies a square, through shared memory, so that it reads whole lines too.
__global__ __launch_bounds__(THREADS) void gather(const __grid_constant__ Gather p) {
    __shared__ uint16_t square[WARP][WARP + 2];
    auto batch = static_cast<int>(blockIdx.x / p.across / p.down);
    auto top = static_cast<int>(blockIdx.x / p.across % p.down * WARP);
    auto left = static_cast<int>(blockIdx.x % p.across * WARP);
    bool is_8_bit = dtype_is_8_bit(p.to.dtype);
    auto for_each = [&](const matrix &of, auto visit) {
#pragma unroll
        for (int pass = 0; pass < THREAD_ELEMENTS; pass++) {
            int line = pass * THREADS / WARP + static_cast<int>(threadIdx.x / WARP);
            int row = matrix_is_transposed(&of) ? lane_id() : line;
            int col = matrix_is_transposed(&of) ? line : lane_id();
            if (top + row < p.rows && left + col < p.cols)
                visit(square[row][col], matrix_at(&of, batch, top + row, left + col));
        }
    };
    let_next_kernel_start();
    wait_for_previous_kernel();
    for_each(p.from, [&](uint16_t &element, const char *from) {
        element =
            is_8_bit ? static_cast<uint8_t>(*from) : *reinterpret_cast<const uint16_t *>(from);
    });
    __syncthreads();
    for_each(p.to, [&](uint16_t element, char *to) {
        if (is_8_bit)
            *to = static_cast<char>(element);
        else
            *reinterpret_cast<uint16_t *>(to) = element;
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
    Gather p = {from,
                to,
                static_cast<int>(rows),
                static_cast<int>(cols),
                static_cast<unsigned>(ceil_div(rows, WARP)),
                static_cast<unsigned>(ceil_div(cols, WARP))};
    return gpu_launch(context, &kernels[0], {batch * p.down * p.across, 0, true}, &p, error);
}

bool dense_finish(const gpu_context *context, matrix sums, const epilogue *out, int64_t batch,
                  error *error) {
    Finish p = {{out->y, batch, out->tokens, out->features}, sums, *out};
    return gpu_launch(context, &kernels[1], p.extent.cover(), &p, error);
}
