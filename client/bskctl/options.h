/* bskctl's command line. Options may come anywhere on it. */
#pragma once

#include "base/error.h"

enum option_id {
    OPTION_SOCKET,
    OPTION_JSON,
    OPTION_DEVICE,
    OPTION_SHAPE,
    OPTION_DENSITY,
    OPTION_BLOCK,
    OPTION_DTYPE,
    OPTION_POWER_LAW,
    OPTION_BATCH,
    OPTION_HEADS,
    OPTION_TOKENS,
    OPTION_CONTEXT,
    OPTION_CACHE,
    OPTION_KERNEL,
    OPTION_SWEEP,
    OPTION_FORMAT,
    OPTION_MODEL,
    OPTION_AGAIN,
    OPTION_REPEATS,
    OPTION_SMALL,
    OPTION_TENSOR,
    OPTION_GROUP_SIZE,
    OPTION_ZERO_POINTS,
    OPTION_2_4,
    OPTION_PRUNE,
    OPTION_SPARSE,
    OPTION_DENSE,
    OPTION_FUSE,
    OPTION_STACK_EXPERTS,
    OPTION_MLA,
    OPTION_KEEP,
    OPTION_FILE,
    OPTION_SHARED,
    OPTION_TRUST_USERS,
    OPTION_IF_CHANGED,
    OPTION_OUTPUT,
    OPTION_COMPARE,
    OPTION_INTERVAL,
    OPTION_ONCE,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT
};

#define OPTION(name) (UINT64_C(1) << OPTION_##name)

#define REPEATABLE_OPTIONS (OPTION(KEEP) | OPTION(FILE))

enum { MOST_REPEATED_OPTIONS = 256 };

struct options {
    const char *value[OPTION_COUNT]; /* NULL if not given; "" for a switch */
    char **words;                    /* the command, then its arguments */
    int word_count;

    struct repeat {
        enum option_id id;
        const char *value;
    } repeats[MOST_REPEATED_OPTIONS]; /* each use of a repeatable option, in order */
    int repeat_count;
};

/* A command that is used wrongly fails with this code, and bskctl then exits with status 2. */
#define WRONG_USAGE ((bsk_status) - 1)

bool options_parse(int argc, char **argv, struct options *options, struct error *error);

/* Without its dashes. */
const char *option_name(enum option_id id);

/* The set of those that were given. */
uint64_t options_given(const struct options *options);

/* Refuses any option that is not in the `allowed` set. */
bool options_allow(const struct options *options, uint64_t allowed, struct error *error);

/* Each value of a repeatable option in turn, and then NULL. `place` starts at 0. */
const char *option_next(const struct options *options, enum option_id id, int *place);

/* These leave their output alone if the option was not given. */

/* `count` whole numbers from 1 to `most`, written as 8x16x4; a single one serves for all. */
bool option_sizes(const struct options *options, enum option_id id, int count, int64_t most,
                  int64_t *sizes, struct error *error);

/* From 0 to 1, written as 0.22 or 22%. */
bool option_share(const struct options *options, enum option_id id, double *share,
                  struct error *error);

/* Of a weight. */
bool option_dtype(const struct options *options, bsk_dtype *dtype, struct error *error);

/* The index of one of `choices`, which ends with NULL. */
bool option_choice(const struct options *options, enum option_id id, const char *const *choices,
                   int *choice, struct error *error);
