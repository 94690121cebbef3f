/* Creates a weight: checks what the client sent, then packs and uploads it on the thread pool. */
#pragma once

#include "daemon/core/session.h"

bool packing_start(struct request request, const Wire__CreateWeight *message, struct frame_fds *fds,
                   struct error *error);
