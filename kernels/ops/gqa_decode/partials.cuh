// What attention's two kernels share: a job's work, and the merging of partial results.
#pragma once

#include "kernels/ops/gqa_decode/split.h"
#include "kernels/ops/merged.cuh"

constexpr float LOG2_E = 1.44269504F;

// Where some channels of a row go.
struct RowOutput {
    char *first;
    const char *sink; // or null
};

// Where a job's results go, for some kv heads of some sequences.
struct GqaResults {
    heads out;
    matrix sinks;
    int first_sequence, first_kv_head, kv_heads;
    int group, rows, channels; // the rows of a kv head are its group's heads, token after token
    int splits;
    gqa_softmax *softmaxes; // by sequence, kv head, row and split
    float *sums;            // and then by channel
    divisor by_kv_heads, by_group;

    // `unit` counts the sequences and their kv heads.
    DEVICE int sequence(int unit) const {
        return first_sequence + divide(unit, by_kv_heads);
    }

    DEVICE int kv_head(int unit) const {
        return first_kv_head + unit - divide(unit, by_kv_heads) * kv_heads;
    }

    DEVICE int token(int row) const {
        return divide(row, by_group);
    }

    DEVICE int head(int unit, int row) const {
        return (kv_head(unit) - token(row)) * group + row;
    }

    DEVICE char *row_in(const heads &tensor, int unit, int row, int channel) const {
        return heads_at(&tensor, {sequence(unit), token(row)}, head(unit, row), channel);
    }

    DEVICE RowOutput output(int unit, int row, int channel) const {
        return {row_in(out, unit, row, channel),
                sinks.data ? matrix_at(&sinks, 0, 0, head(unit, row)) : nullptr};
    }
};

// What logits are measured from. With no logit yet, any finite number will do.
DEVICE float base_of(float largest) {
    return largest == -INFINITY ? 0 : largest;
}

// Some channels of a row, over some of its keys.
template <int Channels>
struct Partial {
    gqa_softmax softmax = {-INFINITY, 0};
    float sums[Channels] = {};

    // A term with no weight changes no bit.
    template <int Count>
    DEVICE void merge(const Partial (&terms)[Count]) {
        float largest = softmax.largest;
#pragma unroll
        for (const Partial &term : terms)
            largest = fmaxf(largest, term.softmax.largest);
        Partial total = {{largest, 0}};
        total.add(*this);
#pragma unroll
        for (const Partial &term : terms)
            total.add(term);
        *this = total;
    }

    // It has all of the row's keys.
    DEVICE void write(const GqaResults &results, RowOutput output, bool stores) {
        if (output.sink) {
            Partial sink[1];
            with_float_type(results.sinks.dtype, [&](auto tag) {
                sink->softmax = {LOG2_E * load_as_past_l1<tag.type>(output.sink), 1};
            });
            merge(sink);
        }
        char *to = output.first;
        float factor = softmax.weight == 0 ? 0 : 1 / softmax.weight;
#pragma unroll
        for (int i = 0; i < Channels; i++, to += results.out.strides[3]) {
            float value = sums[i] * factor;
            uint32_t bits = results.out.dtype == BSK_F16 ? pack_pair<BSK_F16>(value, 0)
                                                         : pack_pair<BSK_BF16>(value, 0);
            if (stores)
                *reinterpret_cast<uint16_t *>(to) = static_cast<uint16_t>(bits);
        }
    }

  private:
    DEVICE void add(const Partial &term) {
        float factor = exp2_fast(term.softmax.largest - base_of(softmax.largest));
        softmax.weight = fmaf(factor, term.softmax.weight, softmax.weight);
#pragma unroll
        for (int i = 0; i < Channels; i++)
            sums[i] = fmaf(factor, term.softmax.weight == 0 ? 0 : term.sums[i], sums[i]);
    }
};

// A block merges the splits of one row, and a thread has two channels.
struct MergeSplits : ShortKernel {
    using Work = GqaResults;
    static constexpr int THREADS = PAGED_MOST_CHANNELS / 2, AT_ONCE = 16;
    static constexpr bool WARMS = true;

    static DEVICE void run(const GqaResults &results, int block, Pass pass) {
        int channel = 2 * static_cast<int>(threadIdx.x);
        if (channel >= results.channels)
            return;
        RowOutput output = results.output(block / results.rows, block % results.rows, channel);
        const gqa_softmax *softmaxes = &results.softmaxes[block * results.splits];
        const float *sums = &results.sums[block * results.splits * results.channels + channel];
        Partial<2> total;
        pass.wait();
        for (int first = 0; first < results.splits; first += AT_ONCE) {
            Partial<2> terms[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (first + i < results.splits) {
                    float2 two = __ldcg(
                        reinterpret_cast<const float2 *>(&sums[(first + i) * results.channels]));
                    terms[i] = {load_past_l1(&softmaxes[first + i]), {two.x, two.y}};
                }
            }
            total.merge(terms);
        }
        total.write(results, output, pass.is_real);
    }
};
