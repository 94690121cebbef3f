// The element-wise passes around cuBLASLt. A thread takes a few elements, and neighbouring threads
// write neighbouring addresses.
#include "kernels/common/epilogue.cuh"
#include "kernels/ops/gemm/dense/passes.h"

namespace {

constexpr int THREADS = 256;
constexpr int THREAD_ELEMENTS = 4; // of the epilogue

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

constexpr int SQUARE = 64; // the side of what a block gathers

struct Gather {
    matrix from, to;
    int rows, cols;
    unsigned down, across; // in squares
};

// A thread's elements of a block's square: one of every STEP lines, at the same place in each.
template <class Element>
struct SquareShare {
    static constexpr int STEP = THREADS / SQUARE, COUNT = SQUARE / STEP;
    static constexpr int PITCH = SQUARE + 4 / sizeof(Element); // an odd number of banks

    Element *first;
    int64_t stride;
    int count;             // that lie within the matrix
    int place, place_step; // in shared memory

    DEVICE SquareShare(const Gather &p, const matrix &of) {
        auto batch = static_cast<int>(blockIdx.x / p.across / p.down);
        auto top = static_cast<int>(blockIdx.x / p.across % p.down * SQUARE);
        auto left = static_cast<int>(blockIdx.x % p.across * SQUARE);
        bool is_transposed = matrix_is_transposed(&of);
        auto row = static_cast<int>(is_transposed ? threadIdx.x % SQUARE : threadIdx.x / SQUARE);
        auto col = static_cast<int>(is_transposed ? threadIdx.x / SQUARE : threadIdx.x % SQUARE);
        int rows = p.rows - top - row;
        int cols = p.cols - left - col;
        first = reinterpret_cast<Element *>(matrix_at(&of, batch, top + row, left + col));
        stride = STEP * matrix_line_stride(&of);
        count = min(rows, cols) > 0 ? ((is_transposed ? cols : rows) + STEP - 1) / STEP : 0;
        place = row * PITCH + col;
        place_step = is_transposed ? STEP : STEP * PITCH;
    }
};

// A block copies a square, through shared memory, so that it reads whole lines too.
template <class Element>
__global__ __launch_bounds__(THREADS) void gather(const __grid_constant__ Gather p) {
    using Share = SquareShare<Element>;
    __shared__ Element square[SQUARE * Share::PITCH];
    Share from(p, p.from);
    Share to(p, p.to);
    let_next_kernel_start();
    wait_for_previous_kernel();
    Element held[Share::COUNT];
#pragma unroll
    for (int i = 0; i < Share::COUNT; i++)
        held[i] = i < from.count ? from.first[i * from.stride] : 0;
#pragma unroll
    for (int i = 0; i < Share::COUNT; i++)
        square[from.place + i * from.place_step] = held[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Share::COUNT; i++)
        if (i < to.count)
            to.first[i * to.stride] = square[to.place + i * to.place_step];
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

const kernel kernels[] = {kernel_of(gather<uint8_t>, THREADS), kernel_of(gather<uint16_t>, THREADS),
                          kernel_of(finish, THREADS)};

} // namespace

const kernel_set dense_pass_kernels = {kernels, COUNT_OF(kernels), false};

bool dense_gather(const gpu_context *context, matrix from, matrix to, int64_t batch, int64_t rows,
                  int64_t cols, error *error) {
    Gather p = {from,
                to,
                static_cast<int>(rows),
                static_cast<int>(cols),
                static_cast<unsigned>(ceil_div(rows, SQUARE)),
                static_cast<unsigned>(ceil_div(cols, SQUARE))};
    return gpu_launch(context, &kernels[dtype_is_8_bit(to.dtype) ? 0 : 1],
                      {batch * p.down * p.across, 0, true}, &p, error);
}

bool dense_finish(const gpu_context *context, matrix sums, const epilogue *out, int64_t batch,
                  error *error) {
    Finish p = {{out->y, batch, out->tokens, out->features}, sums, *out};
    return gpu_launch(context, &kernels[2], p.extent.cover(), &p, error);
}
