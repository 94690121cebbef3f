/* Which kernels a weight's handles use. bskctl does the measuring. */
#pragma once

#include "daemon/core/session.h"
#include "kernels/ops/gemm/variant.h"

bool tuning_is_set(const struct tuning *tuning);

bool tuning_report(struct request request, uint64_t id, struct error *error);
bool tuning_set(struct request request, const Wire__SetTuning *message, struct error *error);
