/* The edge of the public API: statuses, the thread's last error, and structs that may grow. */
#pragma once

#include "base/error.h"

#include <bsk/bsk.h>

/* What bsk_last_error() reports. Public functions pass it down as their `error`. */
struct error *api_error(void);

static inline bsk_status api_status(bool ok) {
    return ok ? BSK_OK : api_error()->code;
}

/* Fails unless `pointer`, the argument of this name, is set. */
#define REQUIRE(pointer, error) ((pointer) || fail(error, BSK_INVALID, #pointer " is NULL"))

/* The size of a struct that ends with `field`: what its first release had. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

struct growable {
    const char *name;
    size_t first_size, size; /* in its first release, and in this one */
};

#define GROWABLE(type, last_first_field)                                                           \
    ((struct growable){#type, SIZE_THROUGH(type, last_first_field), sizeof(type)})

/* Fields that the caller is too old for read as zero. Those we are too old for must be zero. */
bool api_struct_read(struct growable type, const void *theirs, size_t their_size, void *ours,
                     struct error *error);

/* Fills as much as the caller has room for. Both structs start with a size_t size. */
bool api_struct_write(struct growable type, const void *ours, void *theirs, struct error *error);

bool api_check_flags(uint32_t flags, uint32_t known, struct error *error);
