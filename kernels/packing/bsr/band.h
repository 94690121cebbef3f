/* Which cells a pattern touches in 256 of its rows, and the steps that each form makes of them. */
#pragma once

#include "kernels/formats/layout.h"
#include "kernels/packing/bsr/pattern.h"

enum { BAND_ROWS = FINE_GROUP };

/* The elements across a slice. */
static inline int64_t slice_depth(const struct weight_source *source) {
    return (int64_t)STRIP_COLS * column_elements(source->type.dtype);
}

struct band {
    const struct bsr_pattern *pattern;
    int64_t matrix, top;
    uint16_t *cells; /* for each slice of the matrix, a bit for each row of cells */
    int32_t *slices; /* those that have any, in order */
    int32_t count;
    int64_t elements; /* that the blocks cover */
};

/* It starts before the first band. Free it even on failure. */
bool band_create(const struct bsr_pattern *pattern, struct band *band, struct error *error);
void band_free(struct band *band);

/* Moves to the next, through all of the matrices. After the last, it starts over and is false. */
bool band_next(struct band *band);

/* True if both halves have cells in the same slices. */
bool band_has_twins(const struct band *band);

/* A form, and where its steps may start. */
struct shaping {
    struct form form;
    int alignment; /* in slices */
};

/* Goes through one group's steps. Start it with the first three members. */
struct stepper {
    const struct band *band;
    struct shaping shaping;
    int top; /* of the group, within the band */
    int32_t next;
    struct step pending;
};

/* Sets all of `step` but its `cell`. */
bool stepper_next(struct stepper *stepper, struct step *step);
