// The GEMM epilogue, on sums (accumulators) as mma and wgmma leave them in registers.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/common/epilogue.h"
#include "kernels/common/ptx.cuh"

// Which axis of y the 16 rows of a warp's sums run along. With g = lane / 4 and q = lane % 4,
// sums[4j + 2h + e] is at row 8h + g and column 8j + 2q + e.
enum class Rows { features, tokens };

// Where a warp's sums start in y.
struct Corner {
    int batch, token, feature;

    template <Rows Axis>
    DEVICE Corner moved(int rows, int cols) const {
        return Axis == Rows::features ? Corner{batch, token + cols, feature + rows}
                                      : Corner{batch, token + rows, feature + cols};
    }
};

// Calls visit(sum, address in y) for each of this thread's sums that lies inside y.
template <bsk_dtype Type, Rows Axis, int Count, class Visit>
DEVICE void for_each_inside(float (&sums)[Count], const epilogue &out, Corner corner, Visit visit) {
    constexpr bool FLIP = Axis == Rows::tokens;
    int row = (FLIP ? corner.token : corner.feature) + lane_id() / 4;
    int col = (FLIP ? corner.feature : corner.token) + lane_id() % 4 * 2;
    int rows = FLIP ? out.tokens : out.features;
    auto cols = static_cast<unsigned>(FLIP ? out.features : out.tokens);
    int64_t row_bytes = (FLIP ? out.y.row_stride : out.y.col_stride) * dtype_size(Type) * 8;
    int64_t col_bytes = (FLIP ? out.y.col_stride : out.y.row_stride) * dtype_size(Type);
    char *at = matrix_at(&out.y, corner.batch, FLIP ? row : col, FLIP ? col : row);
    constexpr int BATCH = Count % 32 ? 16 : 32; // or the compiler runs out of registers
#pragma unroll 1
    for (int done = 0; done < Count; done += BATCH) {
        float batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            batch[i] = sums[i];
#pragma unroll
        for (int j = 0; j < BATCH / 4; j++, at += 8 * col_bytes, col += 8) {
            asm volatile("" : "+l"(at), "+r"(col)); // or it computes all addresses up front
            __builtin_assume(__isGlobal(at));
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (static_cast<unsigned>(col + i % 2) < cols && row + i / 2 * 8 < rows)
                    visit(batch[4 * j + i], at + i % 2 * col_bytes + i / 2 * row_bytes);
        }
#pragma unroll
        for (int i = 0; i < Count; i++) // rotate: registers take only constant indices
            sums[i] = i + BATCH < Count ? sums[(i + BATCH) % Count] : batch[i % BATCH];
    }
}

DEVICE float bias_at(const epilogue &out, int batch, int feature) {
    return out.bias.data && feature < out.features ? load_float(out.bias, batch, 0, feature) : 0;
}

// The value for sum `i`'s column. Lane l holds the values of columns l, l + 32, and so on.
template <int Held>
DEVICE float column_value(const float (&values)[Held], int i) {
    return __shfl_sync(ALL_LANES, values[i / 16], i / 4 % 4 * 8 + lane_id() % 4 * 2 + i % 2);
}

template <Rows Axis, int Count>
DEVICE void scale_and_bias(float (&sums)[Count], const epilogue &out, Corner corner) {
    if constexpr (Axis == Rows::features) {
        int feature = corner.feature + lane_id() / 4;
        float bias[] = {bias_at(out, corner.batch, feature),
                        bias_at(out, corner.batch, feature + 8)};
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] = fmaf(out.alpha, sums[i], bias[i / 2 % 2]);
    } else {
        float bias[Count / 16];
#pragma unroll
        for (int i = 0; i < Count / 16; i++)
            bias[i] = bias_at(out, corner.batch, corner.feature + WARP * i + lane_id());
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] = fmaf(out.alpha, sums[i], column_value(bias, i));
    }
}

// The scales of a warp's sums, for Rows::features. A kernel can load them long before their use.
template <int Count, bool ForTokens>
class Scales {
  public:
    DEVICE Scales(const epilogue &out, Corner corner) {
        auto load = [&](const matrix &scales, int index, int count) {
            return index < count ? scale_at(&scales, corner.batch, index, 0) : 1;
        };
#pragma unroll
        for (int h = 0; h < 2; h++)
            features[h] =
                load(out.feature_scales, corner.feature + 8 * h + lane_id() / 4, out.features);
#pragma unroll
        for (int i = 0; ForTokens && i < HELD; i++)
            tokens[i] = load(out.token_scales, corner.token + WARP * i + lane_id(), out.tokens);
    }

    DEVICE void apply(float (&sums)[Count]) const {
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] *= features[i / 2 % 2];
#pragma unroll
        for (int i = 0; ForTokens && i < Count; i += i % 2 ? 3 : 1) {
            float scale = column_value(tokens, i);
            sums[i] *= scale;
            sums[i + 2] *= scale;
        }
    }

  private:
    static constexpr int HELD = (Count + 15) / 16;
    float features[2], tokens[HELD];
};

template <int Count>
DEVICE void activate_all(float (&sums)[Count], bsk_activation activation) {
    if (activation == BSK_RELU) {
#pragma unroll
        for (float &sum : sums)
            sum = relu(sum);
    } else if (activation != BSK_IDENTITY) {
        sigmoid_terms terms = sigmoid_terms_of(activation);
#pragma unroll
        for (float &sum : sums)
            sum = times_sigmoid(sum, terms);
    }
}

// Turns sums into y's values, in place. A term that the job does not ask for costs nothing.
template <Rows Axis, int Count>
DEVICE void epilogue_apply(float (&sums)[Count], const epilogue &out, Corner corner) {
    if (out.alpha != 1 || out.bias.data)
        scale_and_bias<Axis>(sums, out, corner);
    if (out.beta != 0)
        with_float_type(out.y.dtype, [&](auto tag) {
            constexpr bsk_dtype type = tag.type;
            for_each_inside<type, Axis>(sums, out, corner, [&](float &sum, const char *y) {
                sum = fmaf(out.beta, load_as<type>(y), sum);
            });
        });
    activate_all(sums, out.activation);
}

// Stores values one by one, which suits any type, strides and alignment.
template <Rows Axis, int Count>
DEVICE void epilogue_store(float (&values)[Count], const epilogue &out, Corner corner) {
    with_float_type(out.y.dtype, [&](auto tag) {
        constexpr bsk_dtype type = tag.type;
        for_each_inside<type, Axis>(values, out, corner,
                                    [](float value, char *y) { store_as<type>(y, value); });
    });
}
