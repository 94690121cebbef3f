#include "daemon/core/check.h"

#include <math.h>

enum { WAVE = 8 }; /* parts */

struct operands {
    struct operand x, y, gain;
};

/* x is `widths` times as wide as y. */
static bool resolve(struct holds *holds, const Wire__Tensor *x, const Wire__Tensor *y, int widths,
                    struct operands *o, struct error *error) {
    const struct operand *inputs[] = {&o->x, &o->gain};
    if (!holds_operand(holds, "x", x, &o->x, error) ||
        !holds_operand(holds, "y", y, &o->y, error) ||
        !operand_expect(&o->x, DTYPES_FLOAT, 2, 2, error) ||
        !operand_expect(&o->y, DTYPES_FLOAT, 2, 2, error) ||
        !operand_check_output(&o->y, inputs, COUNT_OF(inputs), error))
        return false;
    const int64_t *shape = o->y.tensor.shape;
    if (max64(shape[0], shape[1]) > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT, "y is %s; the limit is %d for each axis",
                    tensor_shape(&o->y.tensor).text, GEMM_MAX_LENGTH);
    return (o->x.tensor.shape[0] == shape[0] && o->x.tensor.shape[1] == widths * shape[1]) ||
           fail(error, BSK_INVALID,
                "y is %s, but its input is %s; it must have the same tokens and %s width",
                tensor_shape(&o->y.tensor).text, tensor_shape(&o->x.tensor).text,
                widths == 1 ? "the same" : "half the");
}

static struct job job_of(enum rowwise_kind kind, const struct operands *o) {
    const bsk_tensor *y = &o->y.tensor;
    double bytes = (double)tensor_elements(&o->x.tensor) * dtype_size(o->x.tensor.dtype) +
                   (double)tensor_elements(y) * dtype_size(y->dtype);
    return (struct job){JOB_ROWWISE, y->shape[1] ? ceil_div(y->shape[0], GEMM_FEW_TOKENS) : 0,
                        .cost = {0, bytes, WAVE},
                        .rowwise = {kind, (int32_t)y->shape[0], (int32_t)y->shape[1],
                                    matrix_of(&o->x.tensor), matrix_of(&o->gain.tensor),
                                    matrix_of(y)}};
}

bool check_rms_norm(struct holds *holds, const Wire__RmsNorm *message, struct job *job,
                    struct error *error) {
    struct operands o;
    if (!holds_operand(holds, "gain", message->gain, &o.gain, error) ||
        !operand_expect(&o.gain, DTYPES_FLOAT, 0, 1, error) ||
        !resolve(holds, message->x, message->y, 1, &o, error))
        return false;
    if (o.gain.tensor.rank && o.gain.tensor.shape[0] != o.y.tensor.shape[1])
        return fail(error, BSK_INVALID, "gain is %s, but y is %s; it needs one value a column",
                    tensor_shape(&o.gain.tensor).text, tensor_shape(&o.y.tensor).text);
    if (!isfinite(message->epsilon) || message->epsilon < 0)
        return fail(error, BSK_INVALID, "epsilon is %g; it must be finite and not negative",
                    message->epsilon);
    *job = job_of(ROWWISE_RMS_NORM, &o);
    job->rowwise.epsilon = message->epsilon;
    return true;
}

bool check_gate(struct holds *holds, const Wire__Gate *message, struct job *job,
                struct error *error) {
    struct operands o = {0};
    if (!resolve(holds, message->x, message->y, 2, &o, error))
        return false;
    *job = job_of(ROWWISE_GATE, &o);
    job->rowwise.other = matrix_from(job->rowwise.x, 0, 0, job->rowwise.width);
    job->rowwise.activation = (bsk_activation)message->activation;
    return true;
}
