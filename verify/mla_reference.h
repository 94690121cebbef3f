/* Checks an MLA problem's result. */
#pragma once

#include "verify/mla_problem.h"

/* Each is a norm of the difference over a norm of the reference, for the rows that were checked. */
struct mla_errors {
    double arithmetic; /* of the output, against FP64 on the stored values */
    double storage;    /* of FP64 on the stored values, against FP64 on `plain` */
};

/*
 * Compares out and lse with an FP64 reference, then poisons them again. It checks about `effort`
 * pairs of a row and a cached token, or all if that is enough. `errors` may be NULL.
 */
bool mla_problem_check(const struct mla_problem *problem, int64_t effort, struct mla_errors *errors,
                       struct error *error);
