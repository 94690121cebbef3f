/* The two halves of a run through a doorbell. `stream` is NULL for a run from the CPU.
 * The caller holds the connection. */
#pragma once

#include "client/lib/client.h"

/* What to run: a plan, or with no plan some jobs, once. With neither, nothing. */
struct doorbell_target {
    uint64_t plan;
    Wire__Submit *once;
};

/* Gives a doorbell that is bound to the target, and held. */
bool ring_hold(bsk_client *client, struct doorbell_target target, const struct stream *stream,
               struct doorbell_binding **held, struct error *error);

/* The same, but NULL unless the plan has one to spare. This does not wait for the daemon. */
struct doorbell_binding *ring_hold_spare(bsk_client *client, bsk_plan plan,
                                         const struct stream *stream);

/* Rings it and lets go of it. The CPU waits for the outcome in between. */
bool ring_held(bsk_client *client, struct doorbell_target target, const struct stream *stream,
               struct doorbell_binding *binding, struct error *error);

/* Fails if the daemon has gone. */
bool ring_check_alive(bsk_client *client, struct error *error);

/* Also fails if a job on a stream has failed, or was cut off, since the last call. */
bool ring_check_served(bsk_client *client, struct error *error);
