#include "daemon/server/watchdog.h"

#include "base/clock.h"
#include "daemon/log.h"
#include "daemon/server/notify.h"

#include <systemd/sd-daemon.h>

enum { LOOKS_A_LIMIT = 4 };

static void look(uv_timer_t *timer) {
    const struct watchdog *watchdog = CONTAINER_OF(timer, struct watchdog, timer);
    for (size_t i = 0; i < watchdog->core->device_count; i++) {
        const struct device *device = &watchdog->core->devices[i];
        int64_t stalled_ns = launcher_stalled_ns(device->launcher);
        if (stalled_ns > watchdog->limit_ns / 2) {
            log_error("%s has finished nothing for %.1f s", device->hardware->uuid,
                      (double)stalled_ns / SECOND);
            return;
        }
    }
    notify_if_possible("WATCHDOG=1");
}

void watchdog_start(struct watchdog *watchdog, const struct core *core) {
    uint64_t limit_us;
    if (sd_watchdog_enabled(false, &limit_us) <= 0)
        return;
    *watchdog = (struct watchdog){.core = core, .limit_ns = (int64_t)limit_us * MICROSECOND};
    uv_timer_init(core->loop, &watchdog->timer);
    uv_timer_start(&watchdog->timer, look, 0,
                   (uint64_t)max64(watchdog->limit_ns / LOOKS_A_LIMIT / MILLISECOND, 1));
}
