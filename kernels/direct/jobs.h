/* Checks a caller's jobs as libbsk and the daemon would between them, and has them launched. */
#pragma once

#include "kernels/direct/device.h"

/* These two are members of struct direct_library. */
bool direct_has_weights_for(struct direct_device *device, const bsk_job *const *jobs, size_t count);
bool direct_enqueue(struct direct_device *device, const bsk_job *const *jobs, size_t count,
                    const struct direct_stream *stream, struct error *error);
