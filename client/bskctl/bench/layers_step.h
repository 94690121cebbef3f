/* The products of a model's whole decoding step, for one token, as one sequence. */
#pragma once

#include "client/bskctl/bench/layers_cases.h"

/* Reports a table of its own, if any of the cases has a step. */
bool layers_report_steps(const struct bench *bench, const struct layer_cases *cases,
                         struct error *error);
