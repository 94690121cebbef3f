/* Tells a service manager that the daemon is alive, while every launch thread makes progress. */
#pragma once

#include "daemon/core/core.h"

struct watchdog {
    uv_timer_t timer;
    const struct core *core;
    int64_t limit_ns;
};

/* Does nothing unless the manager has asked for it. */
void watchdog_start(struct watchdog *watchdog, const struct core *core);
