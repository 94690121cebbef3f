/* What the benchmark suites share. Each checks every result that it times. */
#pragma once

#include "client/bskctl/bench/settings.h"
#include "client/bskctl/print.h"
#include "verify/gemm_generator.h"
#include "verify/gemm_reference.h"

struct bench {
    const struct options *options;
    struct settings settings;
    struct memory_target target;
    bsk_info info;
    bool on_cpu;                                /* a cpu daemon */
    bool small;                                 /* that, or --small */
    int64_t rest_ns;                            /* before each timing */
    const struct peers *peers;                  /* NULL on a cpu daemon */
    struct guarded_tensor l2_flush_operands[3]; /* w, x and y of `l2_flush` */
    bsk_gemm l2_flush; /* reads several times the L2's size, to evict what it held */
};

struct suite {
    const char *name;
    uint64_t options;
    const struct column *columns;
    bool (*run)(struct bench *bench, json_t *rows, struct error *error); /* see report_keep() */
    const char *legend; /* lines to go under its table, or NULL */
    bool (*check_options)(const struct options *options, struct error *error); /* or NULL */
    bool only_if_named; /* it takes minutes, or needs direct mode and many gigabytes */
};

/* With `options` and the target's client set, fills in the rest down to `rest_ns`. */
bool bench_query_device(struct bench *bench, struct error *error);

/* Makes `l2_flush` and its operands, unless they exist. */
bool bench_prepare_l2_flush(struct bench *bench, struct error *error);
void bench_free_l2_flush(struct bench *bench);

/* Opens another connection to the same device. */
bool bench_connect(const struct bench *bench, bsk_priority priority, uint32_t share,
                   struct memory_target *target, struct error *error);

/* What the lengths of the usual GEMM cases are divided by. */
static inline int64_t bench_shrink(const struct bench *bench) {
    return bench->on_cpu ? 32 : bench->small ? 8 : 1;
}

/* Any of a suite's own options makes one case replace its usual ones. */
static inline bool is_custom(const struct bench *bench, const struct suite *suite) {
    return (options_given(bench->options) & suite->options) != 0;
}
