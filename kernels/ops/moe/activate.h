/* The kernel between an MoE layer's two products. */
#pragma once

#include "kernels/ops/grouped_gemm/gpu_pass.h"

BEGIN_C_LINKAGE

/*
 * Makes some columns of `inner` from the sums of gate_up. If it `gathers`, it makes all of them,
 * and writes them straight to down's rows of x.
 */
bool pass_activate(const struct pass *pass, struct range cols, bool gathers, struct error *error);

END_C_LINKAGE
