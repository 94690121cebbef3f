/* The cost of a hand-off, as `bskctl doctor` reports it. */
#pragma once

#include "client/bskctl/bench/bench.h"

/* What a hand-off from a stream adds, or on a cpu daemon the time of a whole round. */
bool handoff_measure(const struct bench *bench, double *us, struct error *error);
