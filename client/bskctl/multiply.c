/* `bskctl gemm`. Its operands lie in host memory, so it needs no CUDA context. */
#include "client/bskctl/commands.h"
#include "client/bskctl/print.h"
#include "client/files/checkpoint.h"
#include "client/files/input.h"
#include "verify/guarded_tensor.h"

#include <inttypes.h>
#include <stdlib.h>

static bool read_x(const char *path, bsk_tensor *x, struct error *error) {
    struct checkpoint checkpoint = {0};
    FILE *file;
    int64_t bytes;
    bool ok = open_regular_file(path, &file, &bytes, error) &&
              checkpoint_add(&checkpoint, file, bytes, error) &&
              checkpoint_read(&checkpoint, "", "x", x, error);
    checkpoint_close(&checkpoint);
    return ok;
}

/* The type that the daemon is to read x in. */
static bsk_dtype input_type(bsk_dtype given, bsk_dtype weight) {
    if (dtype_is_8_bit(weight))
        return given == FILE_F64 ? BSK_F32 : given;
    return dtype_is_half(weight) ? weight : dtype_is_half(given) ? given : BSK_BF16;
}

static bool suit_x(bsk_tensor *x, const bsk_weight_info *info, struct error *error) {
    if (!file_dtype_is_float(x->dtype))
        return fail(error, BSK_UNSUPPORTED, "it is %s, but must hold floats", dtype_name(x->dtype));
    if (x->rank > 3 || tensor_length(x, 1) != info->cols)
        return fail(error, BSK_INVALID, "it is %s, but the weight needs [tokens, %" PRId64 "]",
                    tensor_shape(x).text, info->cols);
    return array_convert(x, input_type(x->dtype, info->dtype), error);
}

/* It lasts as long as the connection. */
static bool share(bsk_client *client, bsk_dtype dtype, int64_t batch, int64_t rows, int64_t cols,
                  bsk_tensor *tensor, struct error *error) {
    uint64_t bytes;
    *tensor = bsk_array(NULL, dtype, 3, (int64_t[]){batch, rows, cols});
    return tensor_measure(tensor, &bytes, error) &&
           succeeded(bsk_alloc(client, BSK_MEMORY_HOST, bytes, &tensor->data), error);
}

static bool quantise(bsk_client *client, const bsk_weight_info *info, bsk_gemm *gemm,
                     struct error *error) {
    bsk_tensor x = gemm->x;
    int64_t groups = info->flags & BSK_WEIGHT_BLOCK_SCALED ? ceil_div(info->cols, SCALE_BLOCK) : 1;
    if (!share(client, info->dtype, x.shape[0], x.shape[1], x.shape[2], &gemm->x, error) ||
        !share(client, BSK_F32, x.shape[0], x.shape[1], groups, &gemm->x_scales, error))
        return false;
    bsk_quantise job = bsk_quantise_job(x, gemm->x, gemm->x_scales);
    return succeeded(bsk_run(client, &job.job), error);
}

/* y has x's axes, and a batch if the weight has. */
static bool multiply(bsk_client *client, bsk_weight weight, const bsk_weight_info *info,
                     const bsk_tensor *x, bsk_tensor *y, struct error *error) {
    bsk_gemm gemm = bsk_gemm_job(weight, *x, *y);
    int64_t batch = tensor_length(x, 3);
    int64_t tokens = tensor_length(x, 2);
    if (!share(client, x->dtype, batch, tokens, info->cols, &gemm.x, error) ||
        !share(client, y->dtype, info->batch > 1 ? info->batch : batch, tokens, info->rows, &gemm.y,
               error))
        return false;
    memcpy(gemm.x.data, x->data, (size_t)(tensor_elements(x) * dtype_size(x->dtype)));
    int rank = info->batch > 1 ? 3 : x->rank;
    *y = bsk_array(gemm.y.data, y->dtype, rank, gemm.y.shape + 3 - rank);
    return (!dtype_is_8_bit(info->dtype) || quantise(client, info, &gemm, error)) &&
           succeeded(bsk_run(client, &gemm.job), error);
}

bool command_gemm_check(const struct options *options, struct error *error) {
    return options->value[OPTION_OUTPUT] || fail(error, WRONG_USAGE, "gemm needs -o FILE");
}

bool command_gemm(bsk_client *client, const struct options *options, struct error *error) {
    const char *input = options->words[2];
    const char *output = options->value[OPTION_OUTPUT];
    bsk_weight weight;
    bsk_weight_info info = {sizeof info};
    bsk_tensor x = {0};
    bool ok = succeeded(bsk_weight_open(client, options->words[1], &weight), error) &&
              succeeded(bsk_weight_get_info(client, weight, &info), error) &&
              (read_x(input, &x, error) || fail_within(error, "%s", input));
    bsk_tensor y = {.dtype = dtype_is_half(x.dtype) ? x.dtype : BSK_F32};
    ok = ok && (suit_x(&x, &info, error) || fail_within(error, "%s: tensor \"x\"", input)) &&
         multiply(client, weight, &info, &x, &y, error) &&
         safetensors_write(output, "y", &y, error);
    free(x.data);
    if (ok) {
        static const struct column columns[] = {{"WROTE", "tensor", CELL_TEXT},
                                                {"TYPE", "dtype", CELL_TEXT},
                                                {"SHAPE", "shape", CELL_TEXT},
                                                {0}};
        print_list(options->value[OPTION_JSON], "written", columns,
                   json_pack("[{ss ss ss}]", "tensor", "y", "dtype", dtype_name(y.dtype), "shape",
                             tensor_shape(&y).text));
    }
    return ok;
}
