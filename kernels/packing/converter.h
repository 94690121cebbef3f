/* Turns a source's elements into its weight's: reads them, checks or prunes 2:4, and quantises. */
#pragma once

#include "kernels/packing/bsr/pattern.h"

struct converter {
    const struct weight_source *source;
    struct bsr_pattern pattern; /* if the source is BSR */
    float *largest;             /* if it quantises: the largest magnitude in each row */
};

/* Scans the rows, if quantising or checking 2:4 calls for it. Free it even on failure. */
bool converter_create(const struct weight_source *source, struct converter *converter,
                      struct error *error);
void converter_free(struct converter *converter);

/*
 * Gives a window's elements, row after row, with zeros where the source has none. Unless the type
 * is plain, its columns are whole runs of QUANTISED_RUN.
 */
bool converter_copy(const struct converter *converter, struct window window, element *to,
                    struct error *error);
