#pragma once

#include "client/lib/client.h"

bool weight_read_spec(const bsk_weight_spec *given, bsk_weight_spec *spec, struct error *error);

/* From host or device memory, to the host. */
bool copy_from_anywhere(char *to, const void *from, size_t bytes, struct error *error);
