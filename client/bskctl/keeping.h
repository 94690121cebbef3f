/* Whether the daemon's weights would outlive it, for `status` and `doctor`. */
#pragma once

#include <jansson.h>

struct keeping_report {
    char finding[128];
    const char *remedy; /* NULL if all are kept. It may point into the status */
};

struct keeping_report keeping_report(const json_t *status);
