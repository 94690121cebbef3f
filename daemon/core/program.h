/* Checked jobs, with their references and quota charges: the body of a submission or a plan. */
#pragma once

#include "daemon/core/resource_refs.h"

struct program {
    struct resource_refs refs;
    struct quota_charges charges;
    struct job *jobs;
    size_t count;
};

/* Each job is charged to `quota`. */
bool program_check(const struct session *session, const Wire__Submit *message, enum quota quota,
                   struct program *program, struct error *error);
void program_free(struct program *program);
