/*
 * Scans or fills a span of a grouped format.
 *
 * The scan finds the extent of each row's group scales, which gives the row's own scale. If a whole
 * row is quantised as one group, it finds that of the values instead. A group may reach into
 * another part, so whoever needs its scale reads all of it again, and no group's is kept.
 */
#pragma once

#include "kernels/packing/span.h"

/* `row` is what the scan found. */
HOST_DEVICE float grouped_row_scale(const struct group_codec *codec, struct weight_type type,
                                    bool quantises, struct extent row) {
    if (type.group_size == BSK_WHOLE_ROW)
        return quantises ? codec->scale_for(row, type.zero_points) : row.above - row.below;
    int exponent = (int)(float_bits(extent_largest(row)) >> 23) - codec->scale_exponent;
    return bits_float((uint32_t)(exponent > 1 ? exponent : 1) << 23);
}

HOST_DEVICE bool groups_are_rows(const struct pack_pass *pass) {
    return pass->type.group_size == BSK_WHOLE_ROW;
}

/* Of the group that has this position. Its size is a power of two. */
HOST_DEVICE struct position group_start(const struct pack_pass *pass, struct position at) {
    at.col = groups_are_rows(pass) ? 0 : at.col & -pass->type.group_size;
    return at;
}

HOST_DEVICE struct extent extent_union(struct extent a, struct extent b) {
    return (struct extent){a.above > b.above ? a.above : b.above,
                           a.below > b.below ? a.below : b.below};
}

HOST_DEVICE struct extent extent_of_scale(float scale) {
    return (struct extent){scale > 0 ? scale : 0, scale < 0 ? -scale : 0};
}

/* ---- Values that are quantised here ---- */

/* Reads the run `col` columns after `first`. Values that are to be quantised are pruned first. */
HOST_DEVICE void read_values(const struct pack_pass *pass, struct span_reader *reader,
                             struct position first, int col, element *run) {
    const struct codec none = {NULL};
    span_read(pass, &none, reader, first, col, run);
    first.col += col;
    if (pass->scans)
        measure_run(pass, run, first);
    if (pass->quantises && pass->type.two_of_four)
        sparse24_prune(run, pass->values.dtype);
}

/* As signed integers, positive F16 or BF16 values are in order, and above all of the negative. */
HOST_DEVICE struct extent measure_values(const struct pack_pass *pass, struct position first,
                                         int cols) {
    struct span_reader reader = span_open(pass, first);
    int16_t above = 0;
    int16_t below = 0;
    ROLLED
    for (int col = 0; col < cols; col += QUANTISED_RUN) {
        element run[QUANTISED_RUN];
        read_values(pass, &reader, first, col, run);
        for (int i = 0; i < QUANTISED_RUN; i++) {
            int16_t value = (int16_t)run[i];
            int16_t negated = (int16_t)(run[i] ^ 0x8000);
            if (value > above)
                above = value;
            if (negated > below)
                below = negated;
        }
    }
    bsk_dtype dtype = pass->values.dtype;
    return (struct extent){half_to_float((uint16_t)above, dtype),
                           half_to_float((uint16_t)below, dtype)};
}

/* A group is measured wherever it starts in a tile. A whole row is measured run by run. */
HOST_DEVICE struct extent scan_values(const struct pack_pass *pass, const struct group_codec *codec,
                                      const struct run_span *span) {
    bool rows = groups_are_rows(pass);
    int size = rows ? QUANTISED_RUN : pass->type.group_size;
    struct extent found = {0, 0};
    for (int col = 0; col < span->runs * QUANTISED_RUN; col += QUANTISED_RUN) {
        struct position start = {span->first.matrix, span->first.row,
                                 (span->first.col + col) & -size};
        if ((span->col + col) & (size - 1))
            continue;
        struct extent values = measure_values(pass, start, size);
        found = extent_union(
            found,
            rows ? values : extent_of_scale(codec->scale_for(values, pass->type.zero_points)));
    }
    return found;
}

/* The codes are then chosen for the scale as it is stored. */
HOST_DEVICE struct group_scale choose_scale(const struct pack_pass *pass,
                                            const struct group_codec *codec, struct position start,
                                            float row_scale) {
    struct group_scale group = {1, codec->zero_point};
    struct extent values = *row_extent(pass, start);
    if (!groups_are_rows(pass)) {
        values = measure_values(pass, start, pass->type.group_size);
        group.scale =
            codec->round_scale(codec->scale_for(values, pass->type.zero_points) / row_scale);
    }
    if (pass->type.zero_points && group.scale != 0)
        group.zero_point = codec->encode(values.below / (group.scale * row_scale), 0);
    return group;
}

HOST_DEVICE void encode_run(const struct pack_pass *pass, const struct group_codec *codec,
                            float scale, int zero_point, element *run) {
    float values[QUANTISED_RUN];
    for (int i = 0; i < QUANTISED_RUN; i++)
        values[i] = half_to_float(run[i], pass->values.dtype);
    for (int i = 0; i < QUANTISED_RUN; i++)
        run[i] = codec->encode(values[i] / (scale != 0 ? scale : INFINITY), zero_point);
}

/* ---- Codes that are given ---- */

/* U8 is E8M0, whose NaN becomes infinite. */
HOST_DEVICE float block_scale_at(const struct matrix *scales, struct position at) {
    const char *from = matrix_at(scales, at.matrix, at.row, at.col);
    if (scales->dtype != BSK_U8)
        return scalar_load(from, scales->dtype);
    uint32_t exponent = *(const uint8_t *)from;
    return exponent ? bits_float(exponent << 23) : 0x1p-127F;
}

/* The scale as it was given. A tensor that is absent has no type. */
HOST_DEVICE struct group_scale given_scale(const struct pack_pass *pass,
                                           const struct group_codec *codec, struct position start) {
    struct position at = {start.matrix, start.row / pass->block_scale_rows,
                          start.col / pass->type.group_size};
    struct group_scale group = {1, codec->zero_point};
    if (pass->block_scales.dtype)
        group.scale = block_scale_at(&pass->block_scales, at);
    if (pass->zero_points.dtype)
        group.zero_point =
            *(const uint8_t *)matrix_at(&pass->zero_points, at.matrix, at.row, at.col);
    if (!isfinite(group.scale))
        bad_value_note(pass->bad, SCALE_NOT_FINITE, at);
    if (group.zero_point > group_largest_code(codec))
        bad_value_note(pass->bad, ZERO_POINT_TOO_LARGE, at);
    group.zero_point &= group_largest_code(codec);
    return group;
}

/* Reads a run of U8 codes, which must start inside the matrix. */
HOST_DEVICE void read_codes(const struct pack_pass *pass, const struct group_codec *codec,
                            struct position first, int zero_point, element *run) {
    int count = pass->cols - first.col;
    int bits = codec->code_bits;
    const uint8_t *bytes =
        (const uint8_t *)matrix_at(&pass->values, first.matrix, first.row, first.col * bits / 8);
    for (int i = 0; i < QUANTISED_RUN; i++) {
        int code =
            i < count ? bytes[i * bits / 8 * pass->values.col_stride] >> i * bits % 8 : zero_point;
        run[i] = (uint8_t)((code & group_largest_code(codec)) - zero_point);
    }
    if (pass->checks_2_4)
        check_2_4(pass, run, first);
}

/* Kernels widen E4M3 by moving its bits, which would turn a NaN into 480. */
HOST_DEVICE void check_e4m3_codes(const struct pack_pass *pass, const element *run,
                                  struct position at) {
    int first = -1;
    for (int i = QUANTISED_RUN - 1; i >= 0; i--)
        first = (run[i] & 0x7F) == 0x7F ? i : first;
    at.col += first;
    if (first >= 0)
        bad_value_note(pass->bad, CODE_IS_NAN, at);
}

/* Of codes with a sign bit. */
HOST_DEVICE bool run_is_zeros(const struct group_codec *codec, const element *run) {
    int bits = 0;
    for (int i = 0; i < QUANTISED_RUN; i++)
        bits |= run[i];
    return !(bits & group_largest_code(codec) >> 1);
}

/* Only formats whose codes are given in U8 have 2:4, or skip empty groups. */
HOST_DEVICE struct extent scan_codes(const struct pack_pass *pass, const struct group_codec *codec,
                                     const struct run_span *span) {
    int cols = (int)min64((int64_t)span->runs * QUANTISED_RUN, pass->cols - span->first.col);
    struct extent scales = {0, 0};
    for (int col = 0; col < cols; col += QUANTISED_RUN) {
        struct position at = {span->first.matrix, span->first.row, span->first.col + col};
        struct group_scale group = given_scale(pass, codec, group_start(pass, at));
        element run[QUANTISED_RUN];
        if (pass->checks_2_4 || codec->skips_empty_groups)
            read_codes(pass, codec, at, group.zero_point, run);
        if (!codec->skips_empty_groups || !run_is_zeros(codec, run))
            scales = extent_union(scales, extent_of_scale(group.scale));
    }
    return scales;
}

/* ---- The two passes ---- */

HOST_DEVICE void grouped_span_scan(const struct pack_pass *pass, const struct group_codec *codec,
                                   struct run_span span) {
    if (span.first.row >= pass->rows || span.first.col >= pass->cols)
        return;
    struct extent found =
        pass->quantises ? scan_values(pass, codec, &span) : scan_codes(pass, codec, &span);
    if (found.above > 0)
        raise_largest(&row_extent(pass, span.first)->above, found.above);
    if (found.below > 0)
        raise_largest(&row_extent(pass, span.first)->below, found.below);
}

/* A group that is all padding has a scale of 0. */
HOST_DEVICE struct group_scale scale_of_group(const struct pack_pass *pass,
                                              const struct group_codec *codec,
                                              struct position start, float row_scale) {
    if (start.row >= pass->rows || start.col >= pass->cols)
        return (struct group_scale){0, codec->zero_point};
    if (pass->quantises)
        return choose_scale(pass, codec, start, row_scale);
    struct group_scale group = given_scale(pass, codec, start);
    return (struct group_scale){groups_are_rows(pass) ? 1 : group.scale / row_scale,
                                group.zero_point};
}

/* `to` has the part's bytes, which start as zeros. */
HOST_DEVICE void grouped_span_fill(const struct pack_pass *pass, const struct group_codec *codec,
                                   struct run_span span, uint8_t *to) {
    struct span_reader reader = span_open(pass, span.first);
    float row_scale =
        span.first.row < pass->rows
            ? grouped_row_scale(codec, pass->type, pass->quantises, *row_extent(pass, span.first))
            : 1;
    struct group_scale group = {0, 0};
    for (int col = 0; col < span.runs * QUANTISED_RUN; col += QUANTISED_RUN) {
        struct position at = {span.first.matrix, span.first.row, span.first.col + col};
        struct position start = group_start(pass, at);
        element run[QUANTISED_RUN];
        if (col == 0 || start.col == at.col)
            group = scale_of_group(pass, codec, start, row_scale);
        if (pass->values.dtype == BSK_U8 && col < reader.cols)
            read_codes(pass, codec, at, group.zero_point, run);
        else
            read_values(pass, &reader, span.first, col, run); /* I8 and E4M3 are elements already */
        if (pass->values.dtype == BSK_E4M3)
            check_e4m3_codes(pass, run, at);
        if (pass->quantises)
            encode_run(pass, codec, group.scale * row_scale, group.zero_point, run);
        codec->write_run(pass->type, run, group, span.row, span.col + col, to + span.at);
    }
}
