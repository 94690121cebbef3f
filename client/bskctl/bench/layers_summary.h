/* The geometric mean and the worst point of each format. */
#pragma once

#include "client/bskctl/bench/layers_cases.h"

/* Reports a table of its own, from the `rows` of the layers. */
void layers_report_summary(const struct layer_cases *cases, const json_t *rows);
