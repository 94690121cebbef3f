/* Tells whether a `bskctl load` would load what the daemon has already. */
#pragma once

#include "client/bskctl/options.h"

/*
 * A hash of the options, and of the size and the times of each file that they name or that is in
 * their folder. It reads no contents. It is never 0.
 */
uint64_t source_stamp(const struct options *options);
