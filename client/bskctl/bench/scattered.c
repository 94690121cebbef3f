/* The scattered suite: single non-zeros at several densities, or where a file has them. */
#include "client/bskctl/bench/product.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"
#include "client/files/input.h"
#include "client/files/matrix_market.h"

#include <math.h>

enum {
    SIDE = 8192,
    MOST_TOKENS = 2048,
    TRANSPOSED_TOKENS = 256,
    MOST_ELEMENTS = 1 << 28, /* of x or y, unless --shape asks for more */
};

static struct gemm_case case_of(const struct bench *bench, double density, enum row_pattern rows) {
    const struct settings *settings = &bench->settings;
    bsk_dtype dtype = settings->dtype ? settings->dtype : BSK_BF16;
    int64_t side = SIDE / bench_shrink(bench);
    return (struct gemm_case){
        WEIGHT_BSR,
        given_or(settings->shape[0], bench->small ? TRANSPOSED_TOKENS : MOST_TOKENS),
        given_or(settings->shape[1], side),
        given_or(settings->shape[2], side),
        1,
        1,
        density,
        rows,
        dtype,
        dtype,
        .stays_sparse = true};
}

/* Adds the rows for its tokens, and unless x is transposed for some fewer. */
static bool run_case(const struct bench *bench, const struct gemm_case *shape, const char *name,
                     json_t *rows, struct error *error) {
    static const int64_t fewer[] = {1, 16, 256};
    struct product product;
    bool ok = product_create(bench, shape, json_array_size(rows) + 1, &product, error);
    product.name = name;
    for (size_t i = 0; ok && i < COUNT_OF(fewer); i++)
        if (fewer[i] < shape->tokens && shape->block_rows == 1 && !shape->x.transposed)
            ok = product_measure(bench, &product, fewer[i], rows, error);
    ok = ok && product_measure(bench, &product, shape->tokens, rows, error);
    product_destroy(&product);
    return ok;
}

/* cuSPARSE is at its best with A*B, which is also how graphs are multiplied. */
static bool run_both_layouts(const struct bench *bench, struct gemm_case shape, const char *name,
                             json_t *rows, struct error *error) {
    if (!run_case(bench, &shape, name, rows, error))
        return false;
    shape.tokens = min64(shape.tokens, TRANSPOSED_TOKENS);
    shape.x.transposed = shape.y.transposed = true;
    return run_case(bench, &shape, name, rows, error);
}

/* The file gives the places, and the values are random. */
static bool run_file(const struct bench *bench, const char *path, json_t *rows,
                     struct error *error) {
    bsk_weight_spec spec = {0};
    FILE *file;
    int64_t bytes;
    if (!open_regular_file(path, &file, &bytes, error))
        return fail_within(error, "%s", path);
    bool ok = matrix_market_read(file, bytes, BSK_BF16, &spec, error) &&
              ((spec.structure == BSK_BSR && spec.columns.shape[0] > 0) ||
               fail(error, BSK_INVALID, "the suite needs a coordinate file with some entries"));
    fclose(file);
    if (ok) {
        struct gemm_case shape = case_of(bench, 0, ROWS_GIVEN);
        const char *slash = strrchr(path, '/');
        shape.features = spec.rows;
        shape.depth = spec.cols;
        shape.tokens = min64(shape.tokens, MOST_ELEMENTS / max64(spec.rows, spec.cols));
        shape.given = (struct given_pattern){spec.row_offsets.data, spec.columns.data};
        ok = run_both_layouts(bench, shape, slash ? slash + 1 : path, rows, error);
    }
    spec_free(&spec);
    return ok || fail_within(error, "%s", path);
}

static bool run_usual(const struct bench *bench, json_t *rows, struct error *error) {
    static const struct {
        double density;
        enum row_pattern rows;
        int64_t block;
    } cases[] = {{0.5},
                 {0.3},
                 {0.1},
                 {0.01},
                 {0.01, ROWS_POWER_LAW},
                 {0.001},
                 {0.22, .block = 16},
                 {0.22, .block = 32}};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(cases); i++) {
        struct gemm_case shape = case_of(bench, cases[i].density, cases[i].rows);
        report_progress(i, COUNT_OF(cases));
        if (cases[i].block) {
            shape.block_rows = shape.block_cols = cases[i].block;
            shape.tokens = shape.features;
            ok = run_case(bench, &shape, NULL, rows, error);
        } else {
            shape.density = fmax(shape.density, 1 / (double)shape.depth);
            ok = run_both_layouts(bench, shape, NULL, rows, error);
        }
    }
    return ok;
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    const struct settings *settings = &bench->settings;
    if (!is_custom(bench, &scattered_suite))
        return run_usual(bench, rows, error);
    if (!bench->options->value[OPTION_FILE])
        return run_both_layouts(bench,
                                case_of(bench, settings->density >= 0 ? settings->density : 0.1,
                                        settings->power_law ? ROWS_POWER_LAW : ROWS_EVEN),
                                NULL, rows, error);
    bool ok = true;
    int place = 0;
    for (const char *path; ok && (path = option_next(bench->options, OPTION_FILE, &place));)
        ok = run_file(bench, path, rows, error);
    return ok;
}

static bool check_options(const struct options *options, struct error *error) {
    bsk_dtype dtype = BSK_BF16;
    if (!option_dtype(options, &dtype, error))
        return false;
    if (!dtype_is_half(dtype))
        return fail(error, WRONG_USAGE, "scattered takes only a --dtype of f16 or bf16");
    return !options->value[OPTION_FILE] ||
           !(options_given(options) & (OPTION(SHAPE) | OPTION(DENSITY) | OPTION(POWER_LAW))) ||
           fail(error, WRONG_USAGE, "a --file has its own shape, density and rows");
}

static const struct column columns[] = {
    {"MATRIX", "case", CELL_TEXT, .optional = true},
    {"SHAPE", "shape", CELL_TEXT},
    {"LAYOUT", "layout", CELL_TEXT},
    {"BLOCK", "block", CELL_TEXT},
    {"STORED", "density", CELL_PERCENT},
    {"ROWS", "rows", CELL_TEXT},
    {"FORM", "form", CELL_TEXT},
    {"OF DENSE", "size_over_dense", CELL_PERCENT},
    {"OF VALUES", "size_over_values", CELL_HUNDREDTHS},
    {"KERNEL us", "kernel_us", CELL_TENTHS},
    {"SPREAD", "spread", CELL_PERCENT},
    {"cuBLAS us", "cublas.kernel_us", CELL_TENTHS},
    {"OVER cuBLAS", "speedup_over_cublas", CELL_HUNDREDTHS},
    {"cuSPARSE us", "cusparse.kernel_us", CELL_TENTHS},
    {"OVER cuSPARSE", "speedup_over_cusparse", CELL_HUNDREDTHS},
    {0},
};

const struct suite scattered_suite = {
    "scattered",
    OPTION(SHAPE) | OPTION(DTYPE) | OPTION(DENSITY) | OPTION(POWER_LAW) | OPTION(FILE),
    columns,
    run,
    "OF is the weight's size, over that of the dense matrix or of its values alone. OVER is a\n"
    "speed-up in kernel time. cuBLAS is dense, and cuSPARSE has the fastest of its algorithms.\n",
    check_options,
    .only_if_named = true};
