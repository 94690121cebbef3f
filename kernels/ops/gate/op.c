#include "kernels/ops/op.h"
#include "kernels/common/activation.h"
#include "kernels/ops/gate/gate.h"
#include "kernels/ops/gate/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_gate *gate = (const bsk_gate *)given;
    struct gating checked = {.activation = gate->activation};
    (void)context;
    if (!rowwise_check(&gate->x, &gate->y, 2, &checked.rows, job, error))
        return false;
    checked.up = matrix_from(checked.rows.x, 0, 0, checked.rows.width);
    JOB_SET_PARAMETERS(job, checked);
    return true;
}

static void run_token(const void *parameters, int32_t token, struct kernel_status *status) {
    (void)status;
    const struct gating *gate = parameters;
    for (int64_t col = 0; col < gate->rows.width; col++) {
        float activated = activate(rowwise_get(&gate->rows.x, token, col), gate->activation);
        rowwise_set(&gate->rows.y, token, col, activated * rowwise_get(&gate->up, token, col));
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}

const struct op gate_op = {.signature = &gate_signature,
                           .label = "bsk gate",
                           .check = check,
                           .run_cpu = run_cpu,
                           WITH_CUDA(.launch = gate_launch, .kernels = KERNEL_SETS(&gate_kernels))};
