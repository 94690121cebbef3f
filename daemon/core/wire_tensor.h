/* Reads a tensor from a message. */
#pragma once

#include "base/tensor.h"
#include "proto/protocol.h"

/* Checks all but where the tensor lies. Its data stays NULL; `end` is the offset just past it. */
bool wire_tensor_read(const char *name, const Wire__Tensor *message, bsk_tensor *tensor,
                      uint64_t *end, struct error *error);
