/* Splits a weight's groups into K chunks. The weight alone decides how, and so a sum's order. */
#pragma once

#include "kernels/formats/layout.h"

/* `groups` has every matrix's, or is NULL if the weight is dense. `k_chunks` may be NULL. */
struct split_k split_k_for(const struct packed_weight *weight, const struct group *groups,
                           struct k_chunk *k_chunks);
