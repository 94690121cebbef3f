/* Processes that each multiply a few tokens by one large weight, over and over. */
#pragma once

#include "client/bskctl/bench/neighbour.h"

/* Adds a row for them through the daemon, and on a GPU one for them with their own cuBLAS. */
bool decoders_measure(const struct bench *bench, json_t *rows, struct error *error);

/* In the neighbour with this number. */
bool decoder_run(const struct bench *bench, bool own_cublas, int index, struct error *error);

/* Removes the weight that they share, which would outlive the benchmark. Any thread may call it. */
void decoders_unload(void);
