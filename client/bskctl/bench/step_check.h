/* Checks a step of `bench step` by running it again, alone and a job at a time. */
#pragma once

#include "client/bskctl/bench/step_client.h"

/*
 * The client's last step was fed `token`, and its logits must come out the same, bit for bit. With
 * `against_fp64`, the jobs of the first and the last block, and those outside any, are checked too.
 */
bool step_check(const struct step_client *client, int32_t token, bool against_fp64,
                struct error *error);
