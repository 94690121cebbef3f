/*
 * Jobs for kernels/ as a library, in a program that has no daemon, no protobuf and no libbsk.
 *
 * verify/ gets its memory and its weights through a few of libbsk's functions. library.c defines
 * those for this process alone.
 */
#pragma once

#include "kernels/ops/op_table.h"
#include "kernels/packing/sink.h"
#include "verify/gemm_problem.h"

struct bsk_client {
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    bsk_memory memory; /* that those deal in */
    struct check_context context;

    /* Its one weight. */
    struct weight_sink sink;
    struct guarded_tensor bytes;
    size_t written;
    struct packed_weight packed;
};

enum { LAYER_JOBS = 2 };

/* An RMSNorm of x, and a sparse GEMM of x that splits K. */
struct layer {
    bsk_client owner; /* the caller sets how it allocates, and its card */
    struct gemm_problem gemm;
    struct guarded_tensor gain, normed;
    bsk_rms_norm norm;
    struct job jobs[LAYER_JOBS];
};

/* Makes the operands, packs the weight and checks the jobs. */
void layer_create(struct layer *layer, uint64_t seed);
void layer_destroy(struct layer *layer);

/* Compares both outputs with FP64, then poisons them again. */
void assert_layer_is_right(const struct layer *layer);
