/* `bskctl bench --compare`. */
#pragma once

#include "base/error.h"

#include <jansson.h>

bool comparison_read(const char *path, json_t **report, struct error *error);

/*
 * Lists on standard error what has changed, and the cases that only one report has. Fails if any
 * case is slower, or none is in both.
 */
bool comparison_run(const json_t *old, const json_t *new, struct error *error);
