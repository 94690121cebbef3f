/* Checks a GEMM's operands, and chooses its kernel. */
#pragma once

#include "kernels/ops/op.h"

bool gemm_check(const bsk_job *given, struct check_context *context, struct job *job,
                struct error *error);
