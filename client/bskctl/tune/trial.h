/* Times a weight's candidates on random tokens. */
#pragma once

#include "client/bskctl/bench/bench.h"

struct trial {
    const struct bench *bench;
    bsk_weight weight;
    struct guarded_tensor x, y;
    struct guarded_tensor expected; /* y's last few tokens, from the kernel for few tokens */
};

/* Its operands' size, on the device and again on the host. */
double trial_bytes(const bsk_weight_info *info, int64_t tokens);

/* Destroy it even on failure. */
bool trial_create(const struct bench *bench, bsk_weight weight, const bsk_weight_info *info,
                  int64_t tokens, struct trial *trial, struct error *error);
void trial_destroy(struct trial *trial);

/* Fails if the candidate's results are not the expected ones. "" is the default. */
bool trial_time(const struct trial *trial, const char *candidate, double *us, struct error *error);
