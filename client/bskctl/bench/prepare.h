/* Sets up a whole `struct bench`, with the peers that it is compared against. */
#pragma once

#include "client/bskctl/bench/bench.h"

/* With `options` and the target's client set, fills in the settings, the device and the peers. */
bool bench_prepare(struct bench *bench, struct error *error);
