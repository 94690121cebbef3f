// A step's arithmetic with mma, for any card. A warp has two rows of cells, and a panel of x.
//
// Each format has a class for one row of cells. It goes through a step in spans of slices:
// load_weights() and load_tokens() give a span's operands, and add() multiplies them.
#pragma once

#include "kernels/packed/format.cuh"

// A step in shared memory.
struct CellSource {
    const char *w;
    uint64_t strips;
    int shift; // from rows of cells to rows of strips
};

struct Weights {
    uint32_t a[4];
    uint32_t places;
};

// For each of two eights of tokens.
struct Tokens {
    uint32_t b[2][4];
};

// Where this lane's line lies in a cell, as load_matrices() counts them.
DEVICE uint32_t lane_in_cell() {
    return 2 * strip_index(lane_id() % 16, lane_id() / 16 * 8);
}

// Sixteen tokens of `Span` slices.
template <bool Transposed, int Span>
DEVICE Tokens load_slices(const char *x, int token, int first) {
    int line = lane_id() % 8;
    int low = lane_id() / 8 % 2;
    int high = lane_id() / 16;
    Tokens tokens;
#pragma unroll
    for (int i = 0; i < Span; i++) {
        uint32_t four[4];
        load_matrices<Transposed>(
            four, shared_address(x) +
                      (Transposed ? swizzled(16 * (first + i) + 8 * low + line, token / 8 + high)
                                  : swizzled(token + 8 * high + line, 2 * (first + i) + low)));
#pragma unroll
        for (int j = 0; j < 4; j++)
            tokens.b[j / 2][2 * i + j % 2] = four[j];
    }
    return tokens;
}

template <class Format, bool Transposed>
class StripCells {
  public:
    static constexpr int SPAN = 1;

    DEVICE StripCells(CellSource step, int cell_row) : stride(CELL_BYTES << step.shift) {
        int first_bit = STEP_SLICES * (cell_row >> step.shift);
        int before = count_bits(step.strips & ((uint64_t{1} << first_bit) - 1));
        slices = (step.strips >> first_bit) % (1 << STEP_SLICES);
        next = shared_address(step.w) + before * stride +
               (cell_row & ((1 << step.shift) - 1)) * CELL_BYTES + lane_in_cell();
    }

    DEVICE bool has(int slice) const {
        return slices >> slice & 1;
    }

    DEVICE Weights load_weights(int) {
        Weights weights;
        load_matrices<false>(weights.a, next);
        next += stride;
        return weights;
    }

    static DEVICE Tokens load_tokens(const char *x, int token, int slice) {
        return load_slices<Transposed, SPAN>(x, token, slice);
    }

    // Older cards have no E4M3, so it goes as F16. Both operands take k in the same odd order.
    static DEVICE void add(typename Format::Sum *d, const Weights &w, const uint32_t (&b)[4], int) {
        if constexpr (Format::W != BSK_E4M3) {
            mma<Format::X>(d, w.a, b[0], b[1]);
        } else {
#pragma unroll
            for (int i = 0; i < 2; i++)
                mma<BSK_F16>(d,
                             {e4m3_as_f16(w.a[2 * i], 0), e4m3_as_f16(w.a[2 * i + 1], 0),
                              e4m3_as_f16(w.a[2 * i], 2), e4m3_as_f16(w.a[2 * i + 1], 2)},
                             e4m3_as_f16(b[i], 0), e4m3_as_f16(b[i], 2));
        }
    }

  private:
    uint32_t stride, slices, next;
};

// What the formats with whole tiles (formats/tile.h) share.
template <class Format, bool Transposed, int Span>
class TileCells {
  public:
    static constexpr int SPAN = Span;

    DEVICE TileCells(CellSource step, int cell_row)
        : tile(step.w + cell_row / 4 * Format::TILE_BYTES), cell(cell_row % 4) {
    }

    static DEVICE bool has(int) {
        return true;
    }

    static DEVICE Tokens load_tokens(const char *x, int token, int slice) {
        return load_slices<Transposed, SPAN>(x, token, slice);
    }

  protected:
    static constexpr int STRIP_BYTES = COARSE_STRIP * STRIP_ROW_BYTES;

    const char *tile;
    int cell;

    DEVICE int thread() const {
        return cell * WARP + lane_id();
    }

    template <class Word>
    static DEVICE uint32_t word(const char *from, int index = 0) {
        return reinterpret_cast<const Word *>(from)[index];
    }
};

template <class Format, bool Transposed>
struct Nvfp4Cells : TileCells<Format, Transposed, 1> {
    using Base = TileCells<Format, Transposed, 1>;
    using Base::Base;

    DEVICE Weights load_weights(int slice) const {
        Weights weights;
        nvfp4_operand<Format::X>(
            weights.a,
            Base::template word<uint32_t>(this->tile, this->thread() * STEP_SLICES + slice),
            Base::template word<uint16_t>(this->tile + NVFP4_TILE_SCALES_AT,
                                          this->thread() / 4 * STEP_SLICES + slice),
            0);
        return weights;
    }

    static DEVICE void add(float *d, const Weights &w, const uint32_t (&b)[4], int) {
        mma<Format::X>(d, w.a, b[0], b[1]);
    }
};

template <class Format, bool Transposed>
struct SparseCells : TileCells<Format, Transposed, 2> {
    using Base = TileCells<Format, Transposed, 2>;
    using Base::Base;
    static constexpr bool HALF = dtype_is_half(Format::W);

    DEVICE Weights load_weights(int slice) const {
        Weights weights;
        load_matrices<false>(weights.a, shared_address(this->tile) + slice / 2 * Base::STRIP_BYTES +
                                            this->cell * CELL_BYTES + lane_in_cell());
        weights.places =
            Base::template word<uint32_t>(this->tile + SPARSE24_PLACES_AT,
                                          HALF ? this->thread() : 2 * this->thread() + slice / 2);
        return weights;
    }

    static DEVICE void add(typename Format::Sum *d, const Weights &w, const uint32_t (&b)[4],
                           int slice) {
        if (slice == 0)
            mma_sparse<Format::W, 0>(d, w.a, w.places, b);
        else
            mma_sparse<Format::W, HALF>(d, w.a, w.places, b);
    }
};

// As F16, whose threads hold other elements than E4M3's. So it loads them two by two.
struct SparseE4m3Cells : TileCells<Sparse24<BSK_E4M3>, false, 1> {
    using TileCells::TileCells;

    DEVICE Weights load_weights(int slice) const {
        Weights weights = {};
#pragma unroll
        for (int n = 0; n < 4; n++) {
            int row = cell * CELL_ROWS + n % 2 * 8 + lane_id() / 4;
            const char *line = tile + slice / 2 * STRIP_BYTES + 2 * strip_index(row, slice % 2 * 8);
            weights.a[n] = e4m3_as_f16(word<uint16_t>(line, n / 2 * 4 + lane_id() % 4), 0);
            int nibble = sparse24_nibble(BSK_E4M3, row, 8 * slice + lane_id() % 2 * 4);
            weights.places |= word<uint16_t>(tile + SPARSE24_PLACES_AT, nibble / 4) << n % 2 * 16;
        }
        return weights;
    }

    static DEVICE Tokens load_tokens(const char *x, int token, int slice) {
        Tokens tokens;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const char *line =
                x + swizzled(token + i / 4 * 8 + lane_id() / 4, 2 * slice + i / 2 % 2);
            tokens.b[i / 4][i % 4] =
                e4m3_as_f16(word<uint16_t>(line, i % 2 * 4 + lane_id() % 4), 0);
        }
        return tokens;
    }

    static DEVICE void add(float *d, const Weights &w, const uint32_t (&b)[4], int) {
        mma_sparse<BSK_F16, 0>(d, w.a, w.places, b);
    }
};

template <class Format, bool Transposed>
using CellsOf =
    std::conditional_t<!Format::TILED, StripCells<Format, Transposed>,
                       std::conditional_t<Format::W == BSK_NVFP4, Nvfp4Cells<Format, Transposed>,
                                          std::conditional_t<Format::W == BSK_E4M3, SparseE4m3Cells,
                                                             SparseCells<Format, Transposed>>>>;

// `scales` are the panel's, for a format that has them with each step.
template <class Format, bool Transposed>
DEVICE void multiply_cells(typename Format::Sum (&sums)[2][32], CellSource step, int cell_row,
                           const char *x, const float *scales, int tokens_left) {
    using Cells = CellsOf<Format, Transposed>;
    Cells rows[] = {{step, cell_row}, {step, cell_row + 1}};
#pragma unroll
    for (int slice = 0; slice < STEP_SLICES; slice += Cells::SPAN) {
        if (!rows[0].has(slice) && !rows[1].has(slice))
            continue;
        Weights weights[2];
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (rows[i].has(slice))
                weights[i] = rows[i].load_weights(slice);
#pragma unroll
        for (int token = 0; token < 64; token += 16) {
            if (token >= tokens_left)
                break;
            Tokens tokens = Cells::load_tokens(x, token, slice);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (!rows[i / 2].has(slice))
                    continue;
                int first = token + i % 2 * 8;
                auto *d = &sums[i / 2][first / 2];
                if constexpr (Format::STEP_SCALED) {
                    float unscaled[4] = {};
                    Cells::add(unscaled, weights[i / 2], tokens.b[i % 2], slice);
#pragma unroll
                    for (int j = 0; j < 4; j++)
                        d[j] = fmaf(unscaled[j], scales[first + lane_id() % 4 * 2 + j % 2], d[j]);
                } else {
                    Cells::add(d, weights[i / 2], tokens.b[i % 2], slice);
                }
            }
        }
    }
}
