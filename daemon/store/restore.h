#pragma once

#include "daemon/core/core.h"

/*
 * Takes back the weights and models that the newest manifest among `stored` lists, before the first
 * client comes. What cannot be taken back whole is dropped, with a line in the log.
 */
void restore_all(struct core *core, const struct table *stored);
