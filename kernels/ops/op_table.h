/* Checks any job, and runs it on the CPU. gpu_ops.h runs it on a GPU. */
#pragma once

#include "kernels/ops/op.h"

/* In the table's order, and then NULL. */
extern const struct op *const ops[];

/*
 * `given` is whole, and no composite: see job_expand(). Its tensors must lie in memory that the
 * device can reach, which this cannot check.
 */
bool job_check(const struct signature *signature, const bsk_job *given,
               struct check_context *context, struct job *job, struct error *error);

/* `status` has room for one for each job. */
void launch_on_cpu(const struct launch *launch, struct kernel_status *status);
