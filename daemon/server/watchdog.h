/* Tells a service manager that the daemon is alive, for as long as every launch thread gets on. */
#pragma once

#include "daemon/core/core.h"

struct watchdog {
    uv_timer_t timer;
    const struct core *core;
    int64_t limit_ns;
};

/* Does nothing unless the manager has asked for it. */
void watchdog_start(struct watchdog *watchdog, const struct core *core);
