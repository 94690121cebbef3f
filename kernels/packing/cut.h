/* Cuts a weight's groups into pieces. The weight alone decides how, and with that a sum's order. */
#pragma once

#include "kernels/formats/layout.h"

/* `groups` has every matrix's, or is NULL if the weight is dense. `pieces` may be NULL. */
struct cut cut_groups(const struct packed_weight *weight, const struct group *groups,
                      struct piece *pieces);
