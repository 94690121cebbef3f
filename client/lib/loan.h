/* Device memory that the daemon has for the length of one request, to pack a weight from. */
#pragma once

#include "client/lib/region.h"

/* All zeros is an empty loan. */
struct loan {
    struct table buffers; /* the ids of those that were added for it, as keys */
    uint64_t reservations;
};

/* Sets the message's buffer and offset. Fails if the memory is not on the device, or cannot be
 * shared. */
bool loan_add(bsk_client *client, struct loan *loan, struct span span, Wire__Tensor *message,
              struct error *error);

/* Returns once the daemon has let go of the memory, so that the program may free it. */
void loan_end(bsk_client *client, struct loan *loan);
