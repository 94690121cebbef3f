/* Turns the status of a call to libbsk into an error. */
#pragma once

#include "base/error.h"

#include <bsk/bsk.h>

static inline bool succeeded(bsk_status status, struct error *error) {
    return status == BSK_OK || fail(error, status, "%s", bsk_last_error());
}
