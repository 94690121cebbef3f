/* The edge of the public API: statuses, the thread's last error, and structs that may grow. */
#pragma once

#include "base/clock.h"
#include "base/growable.h"

#include <bsk/bsk.h>

/* What bsk_last_error() reports. Public functions pass it down as their `error`. */
struct error *api_error(void);

static inline bsk_status api_status(bool ok) {
    return ok ? BSK_OK : api_error()->code;
}

static inline int64_t api_deadline(int timeout_ms) {
    return timeout_ms < 0 ? NEVER : clock_now() + timeout_ms * MILLISECOND;
}

/* Fails unless `pointer`, the argument of this name, is set. */
#define REQUIRE(pointer, error) ((pointer) || fail(error, BSK_INVALID, #pointer " is NULL"))
