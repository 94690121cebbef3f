// Multiplies one K tile with mma, on any card. A warp has two rows of 16x16 cells, and a panel of x
// (64 tokens).
//
// A format has an MmaLoader for one row of cells. It goes through a K tile SPAN K blocks at a time:
// load_weights() and load_tokens() give the operands, and add() multiplies them.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/formats/traits.cuh"

// A K tile in shared memory.
struct CellSource {
    const char *w;
    uint64_t strips;
    int shift; // from rows of cells to rows of strips
    const grouped_layout &shape;
    char *zeros; // the warp's, in a form that needs some
};

struct Weights {
    uint32_t a[4];
    uint32_t places;
};

// The fragments of x for two sets of eight tokens.
struct Tokens {
    uint32_t b[2][4];
};

// Where this lane's line lies in a cell, as load_matrices() counts them.
DEVICE uint32_t lane_in_cell() {
    return 2 * strip_index(lane_id() % 16, lane_id() / 16 * 8);
}

// Loads `Span` K blocks of sixteen tokens.
template <bool Transposed, int Span>
DEVICE Tokens load_k_blocks(const char *x, int token, int first) {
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

// This one is for strips.
template <class Format, bool Transposed, bool Widens = Format::WIDENS,
          bool Expands = Format::EXPANDS>
class MmaLoader {
  public:
    static constexpr int SPAN = 1;

    DEVICE MmaLoader(CellSource k_tile, int cell_row) : stride(CELL_BYTES << k_tile.shift) {
        int first_bit = K_BLOCKS * (cell_row >> k_tile.shift);
        int before = count_bits(k_tile.strips & ((uint64_t{1} << first_bit) - 1));
        k_blocks = (k_tile.strips >> first_bit) % (1 << K_BLOCKS);
        next = shared_address(k_tile.w) + before * stride +
               (cell_row & ((1 << k_tile.shift) - 1)) * CELL_BYTES + lane_in_cell();
    }

    DEVICE bool has(int k_block) const {
        return k_blocks >> k_block & 1;
    }

    DEVICE Weights load_weights(int) {
        Weights weights;
        load_matrices<false>(weights.a, next);
        next += stride;
        return weights;
    }

    static DEVICE Tokens load_tokens(const char *x, int token, int k_block) {
        return load_k_blocks<Transposed, SPAN>(x, token, k_block);
    }

    // Older cards have no E4M3 mma, so it is widened to F16. Both operands permute K alike.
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
    uint32_t stride, k_blocks, next;
};

// What the formats with whole tiles share.
template <class Format, bool Transposed, int Span>
class TileCells {
  public:
    static constexpr int SPAN = Span;

    DEVICE TileCells(CellSource k_tile, int cell_row)
        : tile(k_tile.w + cell_row / 4 * k_tile.shape.bytes), cell(cell_row % 4) {
    }

    static DEVICE bool has(int) {
        return true;
    }

    static DEVICE Tokens load_tokens(const char *x, int token, int k_block) {
        return load_k_blocks<Transposed, SPAN>(x, token, k_block);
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

// This one is for the formats that are widened in registers.
template <class Format, bool Transposed>
class MmaLoader<Format, Transposed, true, false>
    : public TileCells<Format, Transposed, Format::SPARSE ? 2 : 1> {
  public:
    DEVICE MmaLoader(CellSource k_tile, int cell_row)
        : MmaLoader::TileCells(k_tile, cell_row),
          widener({this->tile, static_cast<unsigned>(this->thread()), k_tile.shape}) {
    }

    DEVICE Weights load_weights(int k_block) const {
        Weights weights;
        widener.operand(weights.a, k_block / this->SPAN);
        if constexpr (Format::SPARSE)
            weights.places = widener.places();
        return weights;
    }

    static DEVICE void add(float *d, const Weights &w, const uint32_t (&b)[4], int k_block) {
        if constexpr (!Format::SPARSE)
            mma<Format::X>(d, w.a, b[0], b[1]);
        else if (k_block == 0)
            mma_sparse<Format::X, 0>(d, w.a, w.places, b);
        else
            mma_sparse<Format::X, 1>(d, w.a, w.places, b);
    }

  private:
    typename Format::Widener widener;
};

// This one is for the scattered forms.
template <class Format, bool Transposed>
class MmaLoader<Format, Transposed, false, true> : public TileCells<Format, Transposed, 1> {
  public:
    DEVICE MmaLoader(CellSource k_tile, int cell_row) : MmaLoader::TileCells(k_tile, cell_row) {
        typename Format::Expander({k_tile.w, sized_k_tile_bytes(k_tile.strips),
                                   static_cast<unsigned>(cell_row * WARP + lane_id()),
                                   k_tile.zeros})
            .expand(a);
    }

    DEVICE Weights load_weights(int k_block) const {
        return {{a[k_block][0], a[k_block][1], a[k_block][2], a[k_block][3]}};
    }

    static DEVICE void add(float *d, const Weights &w, const uint32_t (&b)[4], int) {
        mma<Format::X>(d, w.a, b[0], b[1]);
    }

  private:
    uint32_t a[K_BLOCKS][4];
};

// `scales` are the panel's, for a format that has them with each K tile.
template <class Format, bool Transposed>
DEVICE void multiply_cells(typename Format::Sum (&sums)[2][32], CellSource k_tile, int cell_row,
                           const char *x, const float *scales, int tokens_left) {
    using Cells = MmaLoader<Format, Transposed>;
    Cells rows[] = {{k_tile, cell_row}, {k_tile, cell_row + 1}};
#pragma unroll
    for (int k_block = 0; k_block < K_BLOCKS; k_block += Cells::SPAN) {
        if (!rows[0].has(k_block) && !rows[1].has(k_block))
            continue;
        Weights weights[2];
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (rows[i].has(k_block))
                weights[i] = rows[i].load_weights(k_block);
#pragma unroll
        for (int token = 0; token < 64; token += 16) {
            if (token >= tokens_left)
                break;
            Tokens tokens = Cells::load_tokens(x, token, k_block);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (!rows[i / 2].has(k_block))
                    continue;
                int first = token + i % 2 * 8;
                auto *d = &sums[i / 2][first / 2];
                if constexpr (Format::K_TILE_SCALED) {
                    float unscaled[4] = {};
                    Cells::add(unscaled, weights[i / 2], tokens.b[i % 2], k_block);
#pragma unroll
                    for (int j = 0; j < 4; j++)
                        d[j] = fmaf(unscaled[j], scales[first + lane_id() % 4 * 2 + j % 2], d[j]);
                } else {
                    Cells::add(d, weights[i / 2], tokens.b[i % 2], k_block);
                }
            }
        }
    }
}
