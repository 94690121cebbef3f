/* A pass as a job, for a device's scheduler. No client can ask for it, so it has no signature. */
#pragma once

#include "kernels/ops/op.h"
#include "kernels/packing/pass.h"

extern const struct op pack_op;

struct job pack_job(const struct pack_pass *pass);
