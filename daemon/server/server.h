/* The event loop: accepts clients and serves them until a signal, then drains. */
#pragma once

#include "daemon/config.h"
#include "daemon/server/listener.h"
#include "kernels/device/backend.h"

/* Takes over the devices, and empties the fd_table `stored`. If a device is lost, the process exits
 * from here. */
bool server_run(struct listener *listener, struct table *stored, const struct device_list *devices,
                const struct config *config, struct error *error);
