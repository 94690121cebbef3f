#pragma once

#include "base/error.h"

#include <fcntl.h>

/* The caller closes `*copy`, which is -1 after a failure. */
static inline bool descriptor_copy(int fd, int *copy, struct error *error) {
    *copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *copy >= 0 || fail_errno(error, "cannot copy a descriptor");
}
