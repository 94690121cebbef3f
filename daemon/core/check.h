/* Each operation's check. Once one has passed, no kernel can fault on the job that it made. */
#pragma once

#include "daemon/core/operand.h"

bool check_gemm(struct holds *holds, const Wire__Gemm *message, struct job *job,
                struct error *error);
bool check_quantise(struct holds *holds, const Wire__Quantise *message, struct job *job,
                    struct error *error);
bool check_rms_norm(struct holds *holds, const Wire__RmsNorm *message, struct job *job,
                    struct error *error);
bool check_gate(struct holds *holds, const Wire__Gate *message, struct job *job,
                struct error *error);
bool check_mla_append(struct holds *holds, const Wire__MlaAppend *message, struct job *job,
                      struct error *error);
bool check_mla_decode(struct holds *holds, const Wire__MlaDecode *message, struct job *job,
                      struct error *error);

/* For those: that an 8-bit tensor is contiguous, and that any scales have a shape to suit it. */
bool check_scaled(const struct operand *codes, struct operand *scales, struct error *error);
