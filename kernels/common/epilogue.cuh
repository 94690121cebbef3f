// The GEMM epilogue, on sums as mma and wgmma leave them in registers.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/common/ptx.cuh"

// Where a warp's sums start in y. They span 16 features and Count * 2 tokens: with g = lane / 4
// and q = lane % 4, sums[4j + 2h + e] is feature 8h + g of token 8j + 2q + e.
struct Corner {
    int batch, token, feature;
};

// Calls visit(sum, address in y) for each of this thread's sums that lies inside y.
template <bsk_dtype Type, int Count, class Visit>
DEVICE void for_each_inside(float (&sums)[Count], const epilogue &out, Corner corner, Visit visit) {
    int token = corner.token + lane_id() % 4 * 2;
    int feature = corner.feature + lane_id() / 4;
    int tokens_left = out.tokens - token;
    int64_t token_step = out.y.row_stride * dtype_size(Type);
    int64_t feature_step = out.y.col_stride * dtype_size(Type) * 8;
    char *at = matrix_at(&out.y, corner.batch, token, feature);
#pragma unroll
    for (int j = 0; j < Count / 4; j++, at += 8 * token_step, tokens_left -= 8) {
        // Or the compiler works out every address in advance, and runs out of registers.
        asm volatile("" : "+l"(at), "+r"(tokens_left));
        __builtin_assume(__isGlobal(at));
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (i % 2 < tokens_left && feature + i / 2 * 8 < out.features)
                visit(sums[4 * j + i], at + i % 2 * token_step + i / 2 * feature_step);
    }
}

DEVICE float bias_at(const epilogue &out, int batch, int feature) {
    float bias = 0;
    if (out.bias.data && feature < out.features)
        with_float_type(out.bias.dtype, [&](auto tag) {
            bias = load_as<tag.type>(matrix_at(&out.bias, batch, 0, feature));
        });
    return bias;
}

// Turns sums into y's values, in place. Each step costs nothing unless the job asks for it.
template <int Count>
DEVICE void epilogue_apply(float (&sums)[Count], const epilogue &out, Corner corner) {
    if (out.alpha != 1 || out.bias.data) {
        int feature = corner.feature + lane_id() / 4;
        float bias[] = {bias_at(out, corner.batch, feature),
                        bias_at(out, corner.batch, feature + 8)};
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] = fmaf(out.alpha, sums[i], bias[i / 2 % 2]);
    }
    if (out.beta != 0)
        with_float_type(out.y.dtype, [&](auto tag) {
            constexpr bsk_dtype type = tag.type;
            for_each_inside<type>(sums, out, corner, [&](float &sum, const char *y) {
                sum = fmaf(out.beta, load_as<type>(y), sum);
            });
        });
    if (out.activation == BSK_RELU) {
#pragma unroll
        for (float &sum : sums)
            sum = relu(sum);
    } else if (out.activation != BSK_IDENTITY) {
        gate shape = activation_gate(out.activation);
#pragma unroll
        for (float &sum : sums)
            sum = gated(sum, shape);
    }
}

// Stores values one by one, which suits any type, strides and alignment.
template <int Count>
DEVICE void epilogue_store(float (&values)[Count], const epilogue &out, Corner corner) {
    with_float_type(out.y.dtype, [&](auto tag) {
        constexpr bsk_dtype type = tag.type;
        for_each_inside<type>(values, out, corner,
                              [](float value, char *y) { store_as<type>(y, value); });
    });
}
