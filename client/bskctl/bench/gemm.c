/* The cases of the bsr, dense, sparse24 and nvfp4 suites. */
#include "client/bskctl/bench/product.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"
#include "client/bskctl/tune/choices.h"

/* What distinguishes one of a suite's usual cases from 8192³ in F16. */
struct case_spec {
    bool transposed;
    bsk_dtype dtype; /* of x */
    int64_t tokens, features, depth;
    int64_t block_rows, block_cols; /* 0: dense */
    double density;                 /* 0: 22% */
    enum row_pattern rows;
    const char *kernel; /* the case is left out where the daemon has none such */
    int64_t fewer[2];   /* tokens, for more rows from the same operands */
};

struct case_table {
    const struct suite *suite;
    struct format_case format;
    const struct case_spec *specs;
    size_t count;
    size_t custom; /* how many of the first specs a custom case runs */
};

static struct gemm_case case_of(const struct bench *bench, struct format_case format,
                                struct case_spec spec) {
    const struct settings *settings = &bench->settings;
    int64_t shrink = bench_shrink(bench);
    int64_t block_shrink = bench->on_cpu ? 8 : 1;
    bsk_dtype dtype = settings->dtype ? settings->dtype : spec.dtype ? spec.dtype : BSK_F16;
    if (dtype_is_8_bit(dtype)) {
        format = (struct format_case){dtype, format.sparsity, false, ROW_SCALES, ROW_SCALES};
        dtype = BSK_F16;
    }
    int64_t tokens = given_or(spec.tokens, 8192);
    return (struct gemm_case){
        .weight = spec.block_rows ? WEIGHT_BSR : WEIGHT_DENSE,
        .tokens = given_or(settings->shape[0], tokens > FEW_TOKENS ? tokens / shrink : tokens),
        .features = given_or(settings->shape[1], given_or(spec.features, 8192) / shrink),
        .depth = given_or(settings->shape[2], given_or(spec.depth, 8192) / shrink),
        .block_rows = given_or(settings->block[0], spec.block_rows / block_shrink),
        .block_cols = given_or(settings->block[1], spec.block_cols / block_shrink),
        .density = settings->density >= 0 ? settings->density
                   : spec.density > 0     ? spec.density
                                          : 0.22,
        .rows = settings->power_law ? ROWS_POWER_LAW : spec.rows,
        .in = dtype,
        .out = dtype,
        .x.transposed = spec.transposed,
        .y.transposed = spec.transposed,
        .format = format,
    };
}

static bool run_case(const struct bench *bench, const struct case_table *table,
                     struct case_spec spec, json_t *rows, struct error *error) {
    struct gemm_case shape = case_of(bench, table->format, spec);
    struct product product;
    if (shape.x.transposed && dtype_is_8_bit(shape.format.dtype))
        return true; /* which is not offered */
    bool ok = product_create(bench, &shape, json_array_size(rows) + 1, &product, error);
    product.kernel = spec.kernel ? spec.kernel : bench->options->value[OPTION_KERNEL];
    if (ok && product.kernel &&
        !choices_force(bench->target.client, product.ours.job.weight, product.kernel, error)) {
        product_destroy(&product);
        return spec.kernel && error->code == BSK_NOT_FOUND;
    }
    for (size_t i = 0; ok && i < COUNT_OF(spec.fewer) && spec.fewer[i]; i++)
        ok = product_measure(bench, &product, spec.fewer[i], rows, error);
    ok = ok && product_measure(bench, &product, shape.tokens, rows, error);
    product_destroy(&product);
    return ok;
}

static bool run_table(const struct bench *bench, struct case_table table, json_t *rows,
                      struct error *error) {
    size_t count = is_custom(bench, table.suite) ? table.custom : table.count;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        report_progress(i, count);
        ok = run_case(bench, &table, table.specs[i], rows, error);
    }
    return ok;
}

#define BLOCKS(rows, cols) .block_rows = (rows), .block_cols = (cols)
#define LARGE BLOCKS(128, 128)
#define SHAPE(t, f, d) .tokens = (t), .features = (f), .depth = (d)
#define DECODING(count) SHAPE(count, 28672, 8192), .dtype = BSK_BF16
#define SPECS specs, COUNT_OF(specs)

static bool run_bsr(struct bench *bench, json_t *rows, struct error *error) {
    static const struct case_spec specs[] = {
        {LARGE},
        {LARGE, .transposed = true},
        {LARGE, .dtype = BSK_BF16},
        {LARGE, .dtype = BSK_E4M3},
        {LARGE, .dtype = BSK_I8},
        {LARGE, .density = 0.125},
        {LARGE, .rows = ROWS_POWER_LAW},
        {BLOCKS(512, 112)},
        {BLOCKS(256, 32)},
        {BLOCKS(64, 64)},
        {BLOCKS(32, 32)},
        {BLOCKS(16, 16)},
        {DECODING(32), LARGE, .fewer = {1}},
        {DECODING(32), BLOCKS(64, 64), .fewer = {1}},
        {DECODING(32), BLOCKS(32, 32), .fewer = {1}},
    };
    return run_table(bench, (struct case_table){&bsr_suite, {0}, SPECS, 2}, rows, error);
}

static bool run_dense(struct bench *bench, json_t *rows, struct error *error) {
    static const struct case_spec specs[] = {{.transposed = false},     {.transposed = true},
                                             {.kernel = "cluster-2x1"}, {.dtype = BSK_E4M3},
                                             {.dtype = BSK_I8},         {DECODING(16)}};
    return run_table(bench, (struct case_table){&dense_suite, {0}, SPECS, 2}, rows, error);
}

/* The last four are the layers of Llama 3 8B. */
static bool run_sparse24(struct bench *bench, json_t *rows, struct error *error) {
    static const struct case_spec specs[] = {
        {.dtype = BSK_F16},
        {SHAPE(4096, 4096, 4096)},
        {.dtype = BSK_E4M3},
        {SHAPE(4096, 4096, 4096), .dtype = BSK_E4M3},
        {.dtype = BSK_I8},
        {LARGE},
        {SHAPE(32, 28672, 8192), .fewer = {1, 16}},
        {SHAPE(32, 6144, 4096), .fewer = {1, 16}},
        {SHAPE(32, 4096, 4096), .fewer = {1, 16}},
        {SHAPE(32, 28672, 4096), .fewer = {1, 16}},
        {SHAPE(32, 4096, 14336), .fewer = {1, 16}},
    };
    return run_table(bench,
                     (struct case_table){&sparse24_suite, {.sparsity = PRUNED_TO_2_4}, SPECS, 1},
                     rows, error);
}

static bool run_nvfp4(struct bench *bench, json_t *rows, struct error *error) {
    static const struct case_spec specs[] = {{DECODING(4096)}, {DECODING(16), .fewer = {1, 8}}};
    return run_table(
        bench, (struct case_table){&nvfp4_suite, {BSK_NVFP4, .w_scales = ONE_SCALE}, SPECS, 1},
        rows, error);
}

// clang-format off
#define CASE_COLUMNS                                                                               \
    {"SHAPE", "shape", CELL_TEXT},                                                                 \
    {"TYPE", "dtype", CELL_TEXT},                                                                  \
    {"LAYOUT", "layout", CELL_TEXT}
#define RESULT_COLUMNS                                                                             \
    {"KERNEL us", "kernel_us", CELL_TENTHS},                                                       \
    {"SPREAD", "spread", CELL_PERCENT},                                                            \
    {"CLIENT us", "client_us", CELL_TENTHS},                                                       \
    {"TFLOP/s", "tflops", CELL_HUNDREDTHS},                                                        \
    {"OF COPY", "bandwidth_over_copy", CELL_HUNDREDTHS}
#define CUBLASLT_COLUMNS                                                                           \
    {"cuBLASLt us", "cublaslt.kernel_us", CELL_TENTHS},                                            \
    {"OVER cuBLASLt", "speedup_over_cublaslt", CELL_HUNDREDTHS}
// clang-format on

static const struct column bsr_columns[] = {
    CASE_COLUMNS,
    {"BLOCK", "block", CELL_TEXT},
    {"STORED", "density", CELL_PERCENT},
    {"ROWS", "rows", CELL_TEXT},
    {"FORM", "form", CELL_TEXT},
    RESULT_COLUMNS,
    {"DENSE cuBLAS", "cublas_full.tflops", CELL_TENTHS},
    {"RATIO", "rate_over_cublas", CELL_HUNDREDTHS},
    {"OVER cuBLAS", "speedup_over_cublas", CELL_HUNDREDTHS},
    CUBLASLT_COLUMNS,
    {"cuSPARSE", "cusparse.tflops", CELL_TENTHS},
    {"OVER 16 BITS", "speedup_over_plain", CELL_HUNDREDTHS},
    {0},
};
static const struct column dense_columns[] = {
    CASE_COLUMNS,
    {"KERNEL", "kernel", CELL_TEXT},
    RESULT_COLUMNS,
    {"cuBLAS", "cublas.tflops", CELL_TENTHS},
    {"OVER cuBLAS", "speedup_over_cublas", CELL_HUNDREDTHS},
    CUBLASLT_COLUMNS,
    {0},
};
static const struct column format_columns[] = {
    CASE_COLUMNS,
    {"STORED", "density", CELL_PERCENT},
    RESULT_COLUMNS,
    {"DENSE cuBLAS us", "cublas.kernel_us", CELL_TENTHS},
    {"OVER cuBLAS", "speedup_over_cublas", CELL_HUNDREDTHS},
    CUBLASLT_COLUMNS,
    {"OVER BLOCKS ALONE", "speedup_over_plain", CELL_HUNDREDTHS},
    {0},
};

#define PEERS_LEGEND                                                                               \
    "OVER is a speed-up in kernel time. cuBLAS is dense, and always in 16 bits. cuBLASLt is "      \
    "dense,\n"                                                                                     \
    "in the case's own 8-bit type; in i8 it writes 32-bit sums, and applies no scales.\n"

#define DENSE_OPTIONS (OPTION(SHAPE) | OPTION(DTYPE) | OPTION(KERNEL))

const struct suite bsr_suite = {
    "bsr", DENSE_OPTIONS | OPTION(BLOCK) | OPTION(DENSITY) | OPTION(POWER_LAW) | OPTION(SWEEP),
    bsr_columns, run_bsr,
    PEERS_LEGEND
    "DENSE cuBLAS and cuSPARSE are in TFLOP/s, and RATIO is of bsk's rate to cuBLAS's.\n"};
const struct suite dense_suite = {"dense", DENSE_OPTIONS, dense_columns, run_dense,
                                  PEERS_LEGEND "cuBLAS is in TFLOP/s.\n"};
const struct suite sparse24_suite = {
    "sparse24", DENSE_OPTIONS, format_columns, run_sparse24,
    PEERS_LEGEND
    "The 2:4 peer, cuSPARSELt, is not in the CUDA Toolkit, so it is not timed here.\n"};
const struct suite nvfp4_suite = {
    "nvfp4", DENSE_OPTIONS, format_columns, run_nvfp4,
    PEERS_LEGEND
    "The CUDA Toolkit has no product of 4-bit weights and 16-bit tokens to time here.\n"};
