#include "daemon/core/check.h"

#include <inttypes.h>

enum { WAVE = 1024 }; /* tokens */

bool check_scaled(const struct operand *codes, struct operand *scales, struct error *error) {
    const bsk_tensor *x = &codes->tensor;
    bsk_tensor *tensor = &scales->tensor;
    int64_t groups = ceil_div(tensor_length(x, 1), SCALE_BLOCK);
    if (tensor_elements(x) && tensor_length(x, 1) > 1 && tensor_stride(x, 1) != 1)
        return fail(error, BSK_UNSUPPORTED, "%s is %s, so it must be contiguous along its depth",
                    codes->name, dtype_name(x->dtype));
    if (!operand_expect(scales, DTYPE(BSK_F32), 0, 3, error))
        return false;
    tensor_stand_up(tensor);
    return (tensor_spans(tensor, 3, tensor_length(x, 3)) &&
            tensor_spans(tensor, 2, tensor_length(x, 2)) && tensor_spans(tensor, 1, groups)) ||
           fail(error, BSK_INVALID,
                "%s is %s, but %s is %s; it must be [tokens or 1, %" PRId64
                " groups or 1], with that batch or none",
                scales->name, tensor_shape(tensor).text, codes->name, tensor_shape(x).text, groups);
}

static bool check_shapes(const bsk_tensor *x, const bsk_tensor *q, const bsk_tensor *written_scales,
                         struct error *error) {
    for (int axis = 1; axis <= 3; axis++) {
        if (tensor_length(q, axis) != tensor_length(x, axis))
            return fail(error, BSK_INVALID, "x is %s and q %s; they must be alike",
                        tensor_shape(x).text, tensor_shape(q).text);
        if (written_scales && axis > 1 &&
            tensor_length(written_scales, axis) != tensor_length(x, axis))
            return fail(error, BSK_UNSUPPORTED,
                        "scales is %s, but x is %s; a scale that tokens share must be given",
                        tensor_shape(written_scales).text, tensor_shape(x).text);
        if (tensor_length(x, axis) > (axis == 3 ? GEMM_MAX_BATCH : GEMM_MAX_LENGTH))
            return fail(error, BSK_LIMIT,
                        "x is %s; the limits are %d for the batch and %d for the other axes",
                        tensor_shape(x).text, GEMM_MAX_BATCH, GEMM_MAX_LENGTH);
    }
    return tensor_length(x, 3) * tensor_length(x, 2) <= GEMM_MAX_PARTS ||
           fail(error, BSK_LIMIT, "x is %s, which is more than %d tokens", tensor_shape(x).text,
                GEMM_MAX_PARTS);
}

bool check_quantise(struct holds *holds, const Wire__Quantise *message, struct job *job,
                    struct error *error) {
    struct operand x;
    struct operand q;
    struct operand scales;
    const struct operand *all[] = {&x, &q, &scales};
    bool given = message->given_scales;
    if (!holds_operand(holds, "x", message->x, &x, error) ||
        !holds_operand(holds, "q", message->q, &q, error) ||
        !holds_operand(holds, "scales", message->scales, &scales, error) ||
        !operand_expect(&x, DTYPES_FLOAT, 2, 3, error) ||
        !operand_expect(&q, DTYPES_8_BIT, 2, 3, error) || !check_scaled(&q, &scales, error) ||
        !check_shapes(&x.tensor, &q.tensor, given ? NULL : &scales.tensor, error) ||
        !operand_check_output(&q, all, COUNT_OF(all), error) ||
        (!given && !operand_check_output(&scales, all, COUNT_OF(all), error)))
        return false;

    struct quantise quantise = {
        .batch = (int32_t)tensor_length(&x.tensor, 3),
        .tokens = (int32_t)tensor_length(&x.tensor, 2),
        .depth = (int32_t)tensor_length(&x.tensor, 1),
        .groups = (int32_t)tensor_length(&scales.tensor, 1),
        .x = matrix_of(&x.tensor),
        .q = matrix_of(&q.tensor),
        .scales = matrix_of(&scales.tensor),
        .given_scales = given,
    };
    bool writes = tensor_elements(given ? &q.tensor : &scales.tensor) > 0;
    double bytes = (double)tensor_elements(&x.tensor) * (dtype_size(x.tensor.dtype) + 1);
    *job = (struct job){JOB_QUANTISE, writes ? (int64_t)quantise.batch * quantise.tokens : 0,
                        .cost = {0, bytes, WAVE}, .quantise = quantise};
    return true;
}
