// How a streaming kernel's sums get to y: through shared memory, any reduction, and the epilogue.
//
// From shared memory on, a thread has four neighbouring features of some tokens. So it loads their
// scales and bias once, and a warp stores whole lines of y.
#pragma once

#include "kernels/ops/gemm/packed/stream.cuh"

// INT8's partial sums stay integers, held in a float's bits, until they are complete.
DEVICE void add_partials(float4 &sums, float4 terms, bool integers) {
    auto add = [=](float sum, float term) {
        return integers ? __int_as_float(__float_as_int(sum) + __float_as_int(term)) : sum + term;
    };
    sums = {add(sums.x, terms.x), add(sums.y, terms.y), add(sums.z, terms.z), add(sums.w, terms.w)};
}

// `feature` counts from the start of the group.
DEVICE float4 *partials_at(const stream_work &work, int slot, int token, int feature) {
    return reinterpret_cast<float4 *>(
        work.partials + (slot * work.tokens + token) * work.schedule.layout.group_rows + feature);
}

// A thread's place in a tile. Neighbouring threads take neighbours in y, as far as they can.
struct Share {
    int feature, token, step; // from one of its tokens to the next

    DEVICE Share(const stream_work &work, int features, int threads)
        : step(4 * threads / features) {
        int thread = fresh_thread_id();
        bool along_tokens = matrix_is_transposed(&work.sources[0].out.y);
        feature = 4 * (along_tokens ? thread / step : thread % (features / 4));
        token = along_tokens ? thread % step : thread / (features / 4);
    }
};

// The epilogue of four features, for `Count` tokens of one source at a time.
template <int Count, bool Scaled>
class FourFeatures {
  public:
    DEVICE FourFeatures(const epilogue &out, int batch, int feature)
        : out(out), batch(batch), feature(feature), inside(min(out.features - feature, 4)) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            scales[i] =
                Scaled && i < inside ? scale_at(&out.feature_scales, batch, feature + i, 0) : 1;
            bias[i] = 0;
        }
        if (out.bias.data)
            with_float_type(out.bias.dtype, [&](auto tag) {
                for_each([&](int i) {
                    bias[i] = load_as<tag.type>(matrix_at(&out.bias, batch, 0, feature + i));
                });
            });
    }

    // For tokens `first`, `first + step` and so on, before `end`. load() gives their sums.
    template <class Load>
    DEVICE void write(int first, int step, int end, bool integers, Load load) const {
        float token_scales[Count];
        float4 sums[Count];
#pragma unroll
        for (int k = 0; Scaled && k < Count; k++)
            token_scales[k] = inside > 0 && first + k * step < end
                                  ? scale_at(&out.token_scales, batch, first + k * step, 0)
                                  : 1;
        load(sums);
        auto &values = reinterpret_cast<float(&)[4 * Count]>(sums);
#pragma unroll
        for (int i = 0; i < 4 * Count; i++) {
            if (integers)
                values[i] = static_cast<float>(__float_as_int(values[i]));
            if constexpr (Scaled)
                values[i] = values[i] * scales[i % 4] * token_scales[i / 4];
            values[i] = fmaf(out.alpha, values[i], bias[i % 4]);
        }
        if (out.beta != 0)
            for_each_token(first, step, end, [&](auto tag, int k, char *y) {
                for_each([&](int i) {
                    values[4 * k + i] =
                        fmaf(out.beta, load_as<tag.type>(y + i * feature_bytes<tag.type>()),
                             values[4 * k + i]);
                });
            });
        activate_all(values, out.activation);
        for_each_token(first, step, end,
                       [&](auto tag, int k, char *y) { store<tag.type>(y, sums[k]); });
    }

  private:
    const epilogue &out;
    int batch, feature, inside; // how many of the four y has
    float scales[4], bias[4];

    template <class Visit>
    DEVICE void for_each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (i < inside)
                visit(i);
    }

    template <bsk_dtype Type>
    DEVICE int64_t feature_bytes() const {
        return out.y.col_stride * dtype_size(Type);
    }

    template <class Visit>
    DEVICE void for_each_token(int first, int step, int end, Visit visit) const {
        with_float_type(out.y.dtype, [&](auto tag) {
            const matrix &y = out.y;
            char *at =
                y.data + (batch * y.batch_stride + first * y.row_stride + feature * y.col_stride) *
                             dtype_size(tag.type);
#pragma unroll
            for (int k = 0; k < Count; k++, at += step * y.row_stride * dtype_size(tag.type)) {
                __builtin_assume(__isGlobal(at));
                if (first + k * step < end)
                    visit(tag, k, at);
            }
        });
    }

    template <bsk_dtype Type>
    DEVICE void store(char *y, float4 four) const {
        const float values[] = {four.x, four.y, four.z, four.w};
        if (inside < 4 || out.y.col_stride != 1 ||
            reinterpret_cast<uintptr_t>(y) % (4 * dtype_size(Type)))
            for_each([&](int i) { store_as<Type>(y + i * feature_bytes<Type>(), values[i]); });
        else if constexpr (Type == BSK_F32)
            *reinterpret_cast<float4 *>(y) = four;
        else
            *reinterpret_cast<uint2 *>(y) = {pack_pair<Type>(four.x, four.y),
                                             pack_pair<Type>(four.z, four.w)};
    }
};

// Writes y for every `step`th of the stacked tokens from `at` on, and before `end`. load(sums,
// token) gives the sums of `Count` of them.
template <int Count, bool Scaled, class Load>
DEVICE void finish(const stream_work &work, Corner at, int step, int end, bool integers,
                   Load load) {
#pragma unroll 1
    while (at.token < end) {
        const stream_source &source = source_of(work, at.token);
        const epilogue &out = source.out;
        int start = source.first;
        int stop = min(end, start + out.tokens);
        FourFeatures<Count, Scaled> features(out, at.batch, at.feature);
#pragma unroll 1
        for (int token = at.token; token < stop; token += Count * step)
            features.write(token - start, step, stop - start, integers,
                           [&](float4(&sums)[Count]) { load(sums, token); });
        if (stop == end)
            break;
        at.token += (stop - at.token + step - 1) / step * step;
    }
}

// For a block that shares its sums with no other.
struct NoReducer {
    static constexpr int size = 1, rank = 0;

    template <int Count>
    static DEVICE void total(float4 (&sums)[Count], const float4 *const (&mine)[Count]) {
#pragma unroll
        for (int k = 0; k < Count; k++)
            sums[k] = *mine[k];
    }
};

// A block's sums in shared memory. The padding spreads a warp's stores over all of the banks.
template <class Format, int Features, int Tokens>
struct SmemAccumulators {
    alignas(16) float by_token[Tokens][Features + SUMS_PADDING];

    // Stores a warp's sums, which start at this feature and token of the tile.
    template <Rows Axis, int Count>
    DEVICE void store(const typename Format::Sum (&sums)[Count], int feature, int token) {
#pragma unroll
        for (int i = 0; i < Count; i++) {
            int row = i / 2 % 2 * 8 + lane_id() / 4;
            int col = i / 4 * 8 + lane_id() % 4 * 2 + i % 2;
            float &sum = Axis == Rows::features ? by_token[token + col][feature + row]
                                                : by_token[token + row][feature + col];
            if constexpr (Format::X == BSK_I8)
                sum = __int_as_float(sums[i]);
            else
                sum = Format::value_of(sums[i]);
        }
    }

    // The block's first `threads` write the tile: to y through the epilogue, or to the partial
    // sums.
    template <class Reducer = NoReducer>
    DEVICE void write_out(const stream_work &work, const WorkItem &item, int threads,
                          Reducer reducer = {}) const {
        constexpr int AT_ONCE = Tokens < 64 ? 1 : 2;
        Share share(work, Features, threads);
        int first = item.corner.token;
        int end = min(first + Tokens, item.end_token);
        auto mine = [&](int token) {
            return reinterpret_cast<const float4 *>(
                &by_token[min(token, end - 1) - first][share.feature]);
        };
        if (item.slot >= 0) {
            for (int token = first + share.token; token < end; token += share.step)
                *partials_at(work, item.slot, token, share.feature) = *mine(token);
            return;
        }
        // The blocks of a cluster take turns at the tokens.
        int step = share.step * reducer.size;
        Corner at = item.corner.moved<Rows::features>(share.feature,
                                                      share.token * reducer.size + reducer.rank);
        finish<AT_ONCE, Format::SCALED>(work, at, step, end, Format::X == BSK_I8,
                                        [&](float4(&sums)[AT_ONCE], int token) {
                                            const float4 *places[AT_ONCE];
#pragma unroll
                                            for (int k = 0; k < AT_ONCE; k++)
                                                places[k] = mine(token + k * step);
                                            reducer.total(sums, places);
                                        });
    }
};
