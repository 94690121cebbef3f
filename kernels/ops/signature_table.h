/* Finds an operation's signature. */
#pragma once

#include "kernels/ops/signature.h"

/* In the table's order, and then NULL. */
extern const struct signature *const signatures[];

/* These give NULL if there is none. The name need not end in a NUL. */
const struct signature *signature_named(const char *name, size_t length);
const struct signature *signature_with_code(bsk_op code);

/* job_expand(), for a caller's job of any operation. */
bool job_expand_any(const bsk_job *job, struct job_sink *sink, struct error *error);
