/* Turns a source's elements into its weight's: checks or prunes them for 2:4, and quantises them.
 */
#pragma once

#include "kernels/bsr/pattern.h"

struct converter {
    const struct bsr_pattern *pattern;
    float *largest; /* if it quantises: the magnitude in each row of each matrix */
};

/* Goes through the rows, if the format calls for it. Free it even on failure. */
bool converter_create(const struct bsr_pattern *pattern, struct converter *converter,
                      struct error *error);
void converter_free(struct converter *converter);

/* As bsr_pattern_copy(). Unless the format is plain, the columns are whole runs of 16. */
bool converter_copy(const struct converter *converter, struct window window, element *to,
                    struct error *error);
