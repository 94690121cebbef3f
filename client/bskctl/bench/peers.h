/* NVIDIA's libraries, run in this process on the same data and timed the same way. */
#pragma once

#include "client/bskctl/bench/peers_graph.h"
#include "client/bskctl/bench/peers_stream.h"

/* Each that takes a problem leaves its product in y. */
struct peers {
    /* cuBLAS. A sparse weight is filled out with zeros. */
    bool (*dense)(const struct bench *bench, const struct gemm_problem *problem,
                  struct timing *timing, struct error *error);

    /*
     * The same in FP8 or INT8: the fastest of the algorithms that cuBLASLt proposes. It applies the
     * problem's scales for each row, or else alpha. BSK_UNSUPPORTED if it has no algorithm.
     */
    bool (*dense_8_bit)(const struct bench *bench, const struct gemm_problem *problem,
                        struct timing *timing, struct error *error);

    /* cuSPARSE, in either format. Each fails with BSK_UNSUPPORTED for what it does not take. */
    bool (*bsr)(const struct bench *bench, const struct gemm_problem *problem,
                struct timing *timing, struct error *error);
    bool (*blocked_ell)(const struct bench *bench, const struct gemm_problem *problem,
                        struct timing *timing, struct error *error);

    /* The same for single elements, with the fastest of its algorithms. */
    bool (*csr)(const struct bench *bench, const struct gemm_problem *problem,
                struct timing *timing, struct error *error);

    /* Bytes read and written by a large copy on the device. */
    bool (*copy_gbps)(const struct bench *bench, double *gbps, struct error *error);

    /* An action on a dense bsk_gemm: cuBLAS launches it, and the host waits for it. */
    bool (*launch_and_wait)(const void *gemm, struct error *error);

    /* The time of one round, among many that the host does not wait between. */
    bool (*stream_rounds)(const struct rounds *rounds, struct timing *timing, struct error *error);

    /* See peers_graph.h. */
    bool (*graph_pair)(const struct graph_pair *pair, struct timing timings[2],
                       struct error *error);
    bool (*linear)(const bsk_gemm *gemm, struct error *error);

    /* Copies a view's shared copy into device memory that is this process's alone. */
    bool (*clone)(const struct guarded_tensor *view, bsk_tensor *clone, struct error *error);
    void (*free_clone)(const bsk_tensor *clone);

    bool (*l2_bytes)(double *bytes, struct error *error);
};

/* Makes the GPU with this UUID current. Only in a build with CUDA. */
bool peers_start(const char *uuid, const struct peers **peers, struct error *error);
