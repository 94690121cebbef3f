#include "client/bskctl/bench/product.h"

#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/daemon.h"

#include <inttypes.h>
#include <math.h>

static const double CHECKED_ELEMENTS = 4096;

static bool check(const struct gemm_problem *problem, const char *who, struct error *error) {
    double elements = (double)problem->shape.tokens * (double)problem->shape.features;
    return gemm_problem_check(problem, (int64_t)ceil(sqrt(elements / CHECKED_ELEMENTS)), error) ||
           fail_within(error, "%s gave a wrong result", who);
}

static double dense_flops(const struct gemm_case *shape) {
    return 2 * (double)shape->tokens * (double)shape->features * (double)shape->depth;
}

/* A graph may be far too large to multiply as a dense matrix. */
static bool suits_cublas(const struct bench *bench, const struct gemm_case *shape) {
    return bench->peers &&
           (shape->rows != ROWS_GIVEN || shape->features * shape->depth <= INT32_MAX);
}

static json_t *describe(const struct gemm_problem *problem) {
    static const char *const patterns[] = {
        [ROWS_EVEN] = "even", [ROWS_POWER_LAW] = "power-law", [ROWS_GIVEN] = "given"};
    const struct gemm_case *shape = &problem->shape;
    json_t *row = json_pack("{so ss ss}", "shape",
                            json_sprintf("%" PRId64 "x%" PRId64 "x%" PRId64, shape->tokens,
                                         shape->features, shape->depth),
                            "dtype", dtype_name(problem->x.host.dtype), "layout",
                            shape->x.transposed ? "A*B" : "X*Wt");
    if (shape->weight == WEIGHT_BSR)
        json_object_update_new(
            row,
            json_pack("{so sf ss}", "block",
                      json_sprintf("%" PRId64 "x%" PRId64, shape->block_rows, shape->block_cols),
                      "density", gemm_problem_flops(problem) / dense_flops(shape), "rows",
                      patterns[shape->rows]));
    return row;
}

static json_t *timing_json(struct timing timing, double flops) {
    return json_pack("{sf sf sf}", "kernel_us", timing.us, "spread", timing.spread, "tflops",
                     flops / timing.us / 1e6);
}

static bool add_cublas(const struct bench *bench, const struct gemm_problem *problem,
                       const char *key, json_t *row, struct timing *timing, struct error *error) {
    if (!bench->peers->dense(bench, problem, timing, error) || !check(problem, "cuBLAS", error))
        return false;
    json_object_set_new(row, key, timing_json(*timing, dense_flops(&problem->shape)));
    return true;
}

/*
 * For a plain weight the speed-up is over cuBLAS on the same data. Zeros cost a card less power, so
 * that run's rate is more than real work can reach, and a sparse rate is set against cuBLAS's on a
 * full random weight. The other formats have only that one.
 */
static bool compare_with_cublas(const struct bench *bench, const struct product *product,
                                double our_us, json_t *row, struct error *error) {
    const struct gemm_problem *ours = &product->ours;
    struct timing cublas;
    if (!add_cublas(bench, gemm_case_is_plain(&ours->shape) ? ours : &product->full, "cublas", row,
                    &cublas, error))
        return false;
    struct timing full = cublas;
    if (gemm_case_is_plain(&ours->shape) && product->full.x.bytes &&
        !add_cublas(bench, &product->full, "cublas_full", row, &full, error))
        return false;
    double stored = gemm_problem_flops(ours) / dense_flops(&ours->shape);
    json_object_set_new(row, "speedup_over_cublas", json_real(cublas.us / our_us));
    if (ours->shape.tokens > FEW_TOKENS)
        json_object_set_new(row, "rate_over_cublas", json_real(stored * full.us / our_us));
    return true;
}

static bool compare_with_plain(const struct bench *bench, const struct gemm_problem *plain,
                               double our_us, json_t *row, struct error *error) {
    struct timing timing;
    if (!time_in_daemon(bench, &plain->job.job, &timing, error) || !check(plain, "bsk", error))
        return false;
    json_object_update_new(row, json_pack("{so sf}", "plain",
                                          timing_json(timing, gemm_problem_flops(plain)),
                                          "speedup_over_plain", timing.us / our_us));
    return true;
}

static void keep_if_faster(const struct gemm_problem *problem, struct timing timing,
                           const char *format, json_t *row) {
    const json_t *best = json_object_get(row, "cusparse");
    if (best && json_number(best, "kernel_us") <= timing.us)
        return;
    json_t *result = timing_json(timing, gemm_problem_flops(problem));
    json_object_set_new(result, "format", json_string(format));
    json_object_update_new(row, json_pack("{so sf}", "cusparse", result, "speedup_over_cusparse",
                                          timing.us / json_number(row, "kernel_us")));
}

/* Reports the faster of its two formats, or neither if it takes neither. BSR has no INT8. */
static bool add_cusparse(const struct bench *bench, const struct gemm_problem *problem, json_t *row,
                         struct error *error) {
    for (int ell = problem->x.host.dtype == BSK_I8; ell < 2; ell++) {
        struct timing timing;
        if (!(ell ? bench->peers->blocked_ell : bench->peers->bsr)(bench, problem, &timing,
                                                                   error)) {
            if (error->code == BSK_UNSUPPORTED)
                continue;
            return false;
        }
        if (!check(problem, "cuSPARSE", error))
            return false;
        keep_if_faster(problem, timing, ell ? "blocked-ell" : "bsr", row);
    }
    return true;
}

/* The problem again, with a y of its own in this type. Destroy that y even on failure. */
static bool with_other_y(const struct bench *bench, bsk_dtype dtype, struct gemm_problem *view,
                         struct error *error) {
    const int64_t shape[] = {view->shape.tokens, view->shape.features};
    view->y = (struct guarded_tensor){0};
    bool ok = guarded_create(bench->target, dtype, 2, shape, view->shape.y, &view->y, error);
    view->job.y = view->y.shared;
    return ok && guarded_upload(&view->y, error);
}

/*
 * An algorithm that adds partial sums into a 16-bit y fails the check. If the fastest does, it is
 * timed with a y of FP32 instead.
 */
static bool add_cusparse_csr(const struct bench *bench, struct gemm_problem view, json_t *row,
                             struct error *error) {
    struct timing timing;
    struct error inaccurate;
    if (!bench->peers->csr(bench, &view, &timing, error))
        return error->code == BSK_UNSUPPORTED;
    if (check(&view, "cuSPARSE", &inaccurate)) {
        keep_if_faster(&view, timing, "csr", row);
        return true;
    }
    if (!guarded_upload(&view.y, error))
        return false;
    bool ok = with_other_y(bench, BSK_F32, &view, error) &&
              bench->peers->csr(bench, &view, &timing, error) && check(&view, "cuSPARSE", error);
    if (ok)
        keep_if_faster(&view, timing, "csr, into f32", row);
    guarded_destroy(&view.y);
    return ok;
}

/* `scales` says which of the job's it applies. Adds nothing for a product that it does not take. */
static bool add_cublaslt(const struct bench *bench, const struct gemm_problem *problem,
                         const char *scales, json_t *row, struct error *error) {
    struct timing timing;
    if (!bench->peers->dense_8_bit(bench, problem, &timing, error))
        return error->code == BSK_UNSUPPORTED;
    if (!check(problem, "cuBLASLt", error))
        return false;
    json_t *result = timing_json(timing, dense_flops(&problem->shape));
    json_object_set_new(result, "scales", json_string(scales));
    json_object_update_new(row, json_pack("{so sf}", "cublaslt", result, "speedup_over_cublaslt",
                                          timing.us / json_number(row, "kernel_us")));
    return true;
}

/* These two change `view`, a copy of the problem, into as much of it as the peers take. */

/* cuBLASLt takes a scale for each row only on some cards. Elsewhere it gets one for them all. */
static bool compare_in_fp8(const struct bench *bench, struct gemm_problem view, json_t *row,
                           struct error *error) {
    if (!add_cublaslt(bench, &view, "rows", row, error))
        return false;
    if (json_object_get(row, "cublaslt"))
        return true;
    view.job.alpha =
        (float)(guarded_get(&view.scales, 0, 0, 0, 0) * guarded_get(&view.x_scales, 0, 0, 0, 0));
    view.scales = view.x_scales = (struct guarded_tensor){0};
    return add_cublaslt(bench, &view, "tensor", row, error);
}

static bool compare_in_int8(const struct bench *bench, struct gemm_problem view, json_t *row,
                            struct error *error) {
    view.scales = view.x_scales = (struct guarded_tensor){0};
    bool ok = with_other_y(bench, BSK_I32, &view, error) &&
              add_cublaslt(bench, &view, "none", row, error) &&
              (view.shape.weight != WEIGHT_BSR || add_cusparse(bench, &view, row, error));
    guarded_destroy(&view.y);
    return ok;
}

/* The peers that take the problem's own type, other than 16-bit cuBLAS. None of them prunes. */
static bool compare_in_own_type(const struct bench *bench, const struct gemm_problem *problem,
                                json_t *row, struct error *error) {
    struct gemm_problem unpruned = *problem;
    unpruned.shape.format.sparsity = NOT_2_4;
    if (problem->x.host.dtype == BSK_E4M3)
        return compare_in_fp8(bench, unpruned, row, error);
    if (problem->x.host.dtype == BSK_I8)
        return compare_in_int8(bench, unpruned, row, error);
    if (problem->shape.weight != WEIGHT_BSR || !gemm_case_is_plain(&problem->shape))
        return true;
    return problem->shape.block_rows * problem->shape.block_cols == 1
               ? add_cusparse_csr(bench, *problem, row, error)
               : add_cusparse(bench, problem, row, error);
}

static bool add_packing(const struct gemm_problem *problem, json_t *row, struct error *error) {
    json_t *weight;
    if (!daemon_weight(problem->x.target.client, problem->job.weight, &weight, error))
        return false;
    json_object_update_new(row, json_pack("{sO sO sf}", "form", json_object_get(weight, "form"),
                                          "weight_bytes", json_object_get(weight, "bytes"),
                                          "pack_ms", problem->pack_seconds * 1e3));
    json_decref(weight);
    if (problem->shape.weight == WEIGHT_BSR && gemm_case_is_plain(&problem->shape)) {
        double share = json_number(row, "weight_bytes") /
                       (2 * (double)problem->shape.features * (double)problem->shape.depth);
        json_object_set_new(row, "size_over_dense", json_real(share));
        json_object_set_new(row, "size_over_values",
                            json_real(share / json_number(row, "density")));
    }
    return true;
}

/* With few tokens, what counts is how fast the stored blocks are read. */
static bool add_bandwidth(const struct bench *bench, const struct gemm_problem *problem, double us,
                          json_t *row, struct error *error) {
    double bytes = gemm_case_is_plain(&problem->shape)
                       ? gemm_problem_flops(problem) / (double)problem->shape.tokens
                       : json_number(row, "weight_bytes");
    double gbps = bytes / us / 1e3;
    double copy_gbps;
    json_object_set_new(row, "gbps", json_real(gbps));
    if (!bench->peers)
        return true;
    if (!bench->peers->copy_gbps(bench, &copy_gbps, error))
        return false;
    json_object_update_new(
        row, json_pack("{sf sf}", "copy_gbps", copy_gbps, "bandwidth_over_copy", gbps / copy_gbps));
    return true;
}

static bool measure(const struct bench *bench, const struct product *product, json_t *rows,
                    struct error *error) {
    const struct gemm_problem *problem = &product->ours;
    const bsk_job *job = &problem->job.job;
    struct timing kernel;
    struct timing client;
    struct checksum checksum;
    if (!time_as_client(bench, job, (size_t)bench->settings.repeats, 0, &client, error) ||
        !check(problem, "bsk", error) || !time_in_daemon(bench, job, &kernel, error) ||
        !guarded_checksum(&problem->y, &checksum, error) || !check(problem, "bsk", error))
        return false;
    json_t *row = describe(problem);
    json_array_append_new(rows, row);
    if (product->name)
        json_object_set_new(row, "case", json_string(product->name));
    json_object_update_new(row, timing_json(kernel, gemm_problem_flops(problem)));
    json_object_update_new(row, json_pack("{sf ss ss}", "client_us", client.us, "checksum",
                                          checksum.text, "kernel",
                                          product->kernel ? product->kernel : "default"));
    if (!add_packing(problem, row, error) ||
        (problem->shape.tokens <= FEW_TOKENS &&
         !add_bandwidth(bench, problem, kernel.us, row, error)))
        return false;
    if (product->plain.x.bytes &&
        !compare_with_plain(bench, &product->plain, kernel.us, row, error))
        return false;
    return (!suits_cublas(bench, &problem->shape) ||
            compare_with_cublas(bench, product, kernel.us, row, error)) &&
           (!bench->peers || compare_in_own_type(bench, problem, row, error));
}

bool product_measure(const struct bench *bench, const struct product *product, int64_t tokens,
                     json_t *rows, struct error *error) {
    struct product view = *product;
    struct gemm_problem *problems[] = {&view.ours, &view.full, &view.plain};
    for (size_t i = 0; i < COUNT_OF(problems); i++)
        if (tokens < problems[i]->shape.tokens)
            *problems[i] = gemm_problem_tokens(problems[i], 0, tokens);
    if (!measure(bench, &view, rows, error))
        return false;
    report_keep(rows);
    return true;
}

bool product_create(const struct bench *bench, const struct gemm_case *shape, uint64_t seed,
                    struct product *product, struct error *error) {
    struct gemm_case plain = *shape;
    plain.format = (struct format_case){0};
    struct gemm_case full = plain;
    full.weight = WEIGHT_IN_BUFFER;
    bool blocks = shape->weight == WEIGHT_BSR;
    bool needs_full = suits_cublas(bench, shape) &&
                      (!gemm_case_is_plain(shape) || (blocks && shape->tokens > FEW_TOKENS));
    *product = (struct product){0};
    return gemm_problem_create(bench->target, shape, seed, &product->ours, error) &&
           (!needs_full || gemm_problem_create(bench->target, &full, 0, &product->full, error)) &&
           (!blocks || gemm_case_is_plain(shape) ||
            gemm_problem_create(bench->target, &plain, seed, &product->plain, error));
}

void product_destroy(struct product *product) {
    gemm_problem_destroy(&product->ours);
    gemm_problem_destroy(&product->full);
    gemm_problem_destroy(&product->plain);
}
