/* Scans or fills a span: consecutive runs of one row of a part. A kernel's thread takes one run. */
#pragma once

#include "kernels/formats/sparse24/codec.h"
#include "kernels/packing/pass.h"
#include "kernels/packing/sparse/values.h"

struct run_span {
    struct position first;
    int runs;
    int at;           /* in the part: of its tile, or in the dense form of its first run */
    struct tile tile; /* with no K blocks, the span is all of a tile that is not stored */
    int row, col;     /* within the tile */
};

HOST_DEVICE struct run_span dense_span(const struct pack_pass *pass, const struct pack_part *part,
                                       int run) {
    int32_t across = dense_row_runs(pass);
    int32_t from = part->col / QUANTISED_RUN + run;
    int64_t row = part->row + from / across;
    int32_t col = from % across * QUANTISED_RUN;
    return (struct run_span){{(int32_t)(row / pass->rows), (int32_t)(row % pass->rows), col},
                             (int)min64(across - from % across, part->runs - run),
                             (int)(dense_run_at(pass, row, col) - part->at),
                             {pass->type, 1, 1}};
}

/* The longest span that starts at one of a part's runs. */
HOST_DEVICE struct run_span span_at(const struct pack_pass *pass, const struct pack_part *part,
                                    int run) {
    if (!pass->k_tiles)
        return dense_span(pass, part, run);
    int across = k_tile_depth(pass->type.dtype) / QUANTISED_RUN;
    int row = run >> count_bits((uint64_t)across - 1); /* both divisors are powers of two */
    int index = row >> count_bits((uint64_t)pass->strip_rows - 1);
    int col = (run - row * across) * QUANTISED_RUN;
    struct tile tile = tile_of(pass->type, pass->strip_rows, part->strips >> index * K_BLOCKS);
    int end_row = tile.k_blocks ? row + 1 : (index + 1) * tile.rows;
    return (struct run_span){{part->matrix, (int32_t)part->row + row, part->col + col},
                             end_row * across - run,
                             tiles_bytes(pass, part->strips, index),
                             tile,
                             row - index * tile.rows,
                             col};
}

/* `col` counts from the start of the span. */
HOST_DEVICE bool span_stores(const struct pack_pass *pass, const struct run_span *span, int col) {
    unsigned column = (unsigned)(span->col + col) >> dtype_is_8_bit(pass->type.dtype);
    return !pass->k_tiles || span->tile.k_blocks >> column / STRIP_COLS & 1;
}

/* Reads a span's runs from left to right. */
struct span_reader {
    const char *values;       /* of a dense source: the span's first */
    struct bsr_cursor cursor; /* of a BSR one */
    int cols;                 /* that the source has, from the span's first on */
};

HOST_DEVICE struct span_reader span_open(const struct pack_pass *pass, struct position first) {
    struct span_reader reader = {NULL};
    if (first.row >= pass->rows || first.col >= pass->cols)
        return reader;
    reader.cols = pass->cols - first.col;
    if (pass->is_bsr)
        reader.cursor = bsr_seek(&pass->pattern, first);
    else if (pass->values.dtype != BSK_U8)
        reader.values = matrix_at(&pass->values, first.matrix, first.row, first.col);
    return reader;
}

HOST_DEVICE void check_2_4(const struct pack_pass *pass, const element *run, struct position at) {
    int third = -1;
    for (int i = 0, count = 0; i < QUANTISED_RUN; i++) {
        count = (i % 4 ? count : 0) + (element_rank(run[i], pass->values.dtype) != 0);
        third = third < 0 && count > 2 ? i : third;
    }
    at.col += third;
    if (third >= 0)
        bad_value_note(pass->bad, THIRD_OF_FOUR, at);
}

/* Reads the run `col` columns after `at` as it was given, with zeros where the source has none. */
HOST_DEVICE void span_read(const struct pack_pass *pass, const struct codec *codec,
                           struct span_reader *reader, struct position at, int col, element *run) {
    const struct matrix *values = &pass->values;
    int count = (int)min64(reader->cols - col, QUANTISED_RUN);
    at.col += col;
    for (int i = 0; i < QUANTISED_RUN; i++)
        run[i] = 0;
    if (count <= 0)
        return;
    if (reader->values)
        run_load(run, values, reader->values + col * values->col_stride * dtype_size(values->dtype),
                 count);
    else if (pass->is_bsr)
        bsr_read_run(&pass->pattern, values, &reader->cursor, at, count, run, pass->bad);
    else if (codec->read_run && !codec->read_run(values, &pass->block_scales, at, count, run))
        bad_value_note(pass->bad, SCALE_IS_NAN, at);
    if (pass->checks_2_4)
        check_2_4(pass, run, at);
}

HOST_DEVICE struct extent *row_extent(const struct pack_pass *pass, struct position at) {
    return &pass->extents[(int64_t)at.matrix * pass->rows + at.row];
}

/* A kernel's threads that share a row make one atomic between them. */
HOST_DEVICE void raise_largest(float *largest, float magnitude) {
#ifdef __CUDA_ARCH__
    unsigned peers = __match_any_sync(__activemask(), (uintptr_t)largest);
    unsigned bits = __reduce_max_sync(peers, float_bits(magnitude));
    if (threadIdx.x % warpSize == __ffs(peers) - 1)
        atomicMax((unsigned *)largest, bits);
#else
    *largest = magnitude > *largest ? magnitude : *largest;
#endif
}

/* The largest magnitude in a run of F16 or BF16. */
HOST_DEVICE float measure_run(const struct pack_pass *pass, const element *run,
                              struct position at) {
    bsk_dtype dtype = pass->values.dtype;
    element largest = 0;
    for (int i = 0; i < QUANTISED_RUN; i++)
        largest = (run[i] & 0x7FFF) > largest ? run[i] & 0x7FFF : largest;
    if (isfinite(half_to_float(largest, dtype)))
        return half_to_float(largest, dtype);
    int first = 0;
    for (int i = QUANTISED_RUN - 1; i >= 0; i--)
        first = isfinite(half_to_float(run[i], dtype)) ? first : i;
    at.col += first;
    bad_value_note(pass->bad, NOT_FINITE, at);
    return 0;
}

/* Signs do not matter here, so the largest magnitude counts as above zero. */
HOST_DEVICE void span_scan(const struct pack_pass *pass, struct run_span span) {
    const struct codec none = {NULL};
    if (!span.tile.k_blocks)
        return;
    struct span_reader reader = span_open(pass, span.first);
    float largest = 0;
    for (int col = 0; col < span.runs * QUANTISED_RUN; col += QUANTISED_RUN) {
        if (!span_stores(pass, &span, col))
            continue;
        element run[QUANTISED_RUN];
        struct position at = {span.first.matrix, span.first.row, span.first.col + col};
        span_read(pass, &none, &reader, span.first, col, run);
        float magnitude = measure_run(pass, run, at);
        largest = magnitude > largest ? magnitude : largest;
    }
    if (largest > 0)
        raise_largest(&row_extent(pass, span.first)->above, largest);
}

/* Pruning comes first, because rounding can make unequal elements equal. */
HOST_DEVICE void quantise_run(const struct pack_pass *pass, const struct codec *codec, float scale,
                              element *run) {
    bsk_dtype dtype = pass->values.dtype;
    float values[QUANTISED_RUN];
    if (pass->type.two_of_four)
        sparse24_prune(run, dtype);
    for (int i = 0; i < QUANTISED_RUN; i++)
        values[i] = half_to_float(run[i], dtype) / scale;
    codec->encode(values, run);
}

HOST_DEVICE void span_write(const struct pack_pass *pass, const struct codec *codec,
                            const struct run_span *span, int col, const element *run, uint8_t *to) {
    bsk_dtype dtype = pass->type.dtype;
    int size = dtype_is_half(dtype) ? 2 : 1;
    if (codec->write_run) {
        codec->write_run(run, span->row, span->col + col, to);
    } else if (pass->type.two_of_four) {
        sparse24_write_run(span->tile, run, span->row, span->col + col, to);
    } else if (pass->k_tiles) {
        strips_write_run(span->tile, run, span->row, span->col + col, to);
    } else {
        store_eight(to + col * size, run, dtype);
        if (span->first.col + col + 8 < pass->dense_cols)
            store_eight(to + (col + 8) * size, run + 8, dtype);
    }
}

/* `to` has the part's bytes, which start as zeros. */
HOST_DEVICE void span_fill(const struct pack_pass *pass, const struct codec *codec,
                           struct run_span span, uint8_t *to) {
    if (!span.tile.k_blocks)
        return;
    struct span_reader reader = span_open(pass, span.first);
    bool quantises = codec->encode && pass->quantises && reader.cols > 0;
    float scale =
        quantises ? scale_for(row_extent(pass, span.first)->above, pass->largest_code) : 1;
    for (int col = 0; col < span.runs * QUANTISED_RUN; col += QUANTISED_RUN) {
        if (!span_stores(pass, &span, col))
            continue;
        element run[QUANTISED_RUN];
        span_read(pass, codec, &reader, span.first, col, run);
        if (quantises)
            quantise_run(pass, codec, scale, run);
        span_write(pass, codec, &span, col, run, to + span.at);
    }
}
