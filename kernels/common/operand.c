#include "kernels/common/operand.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static bool fail_dtype(const struct operand *operand, unsigned dtypes, struct error *error) {
    char allowed[64] = "";
    for (size_t used = 0; dtypes; dtypes &= dtypes - 1)
        used += (size_t)snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? " or " : "",
                                 dtype_name((bsk_dtype)__builtin_ctz(dtypes)));
    return fail(error, BSK_INVALID, "%s is %s, but must be %s", operand->name,
                dtype_name(operand->tensor.dtype), allowed);
}

bool operand_expect(const struct operand *operand, unsigned dtypes, int least_rank, int most_rank,
                    struct error *error) {
    const bsk_tensor *tensor = &operand->tensor;
    if (tensor->rank < least_rank || tensor->rank > most_rank)
        return fail(error, BSK_INVALID, "%s is %s, but must have %s %d axes", operand->name,
                    tensor_shape(tensor).text, tensor->rank < least_rank ? "at least" : "at most",
                    tensor->rank < least_rank ? least_rank : most_rank);
    return !tensor->rank || DTYPE(tensor->dtype) & dtypes || fail_dtype(operand, dtypes, error);
}

bool operand_expect_lengths(const struct operand *operand, const int64_t *shape,
                            const char *meaning, struct error *error) {
    const bsk_tensor *tensor = &operand->tensor;
    bsk_tensor expected = bsk_array(NULL, BSK_NO_DTYPE, tensor->rank, shape);
    return !memcmp(tensor->shape, shape, (size_t)tensor->rank * sizeof *shape) ||
           fail(error, BSK_INVALID, "%s is %s, but must be %s, which is %s", operand->name,
                tensor_shape(tensor).text, meaning, tensor_shape(&expected).text);
}

bool check_epsilon(float epsilon, struct error *error) {
    return (isfinite(epsilon) && epsilon >= 0) ||
           fail(error, BSK_INVALID, "epsilon is %g; it must be finite and not negative", epsilon);
}

bool operand_expect_scaled(const struct operand *codes, struct operand *scales,
                           struct error *error) {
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
