/* The event loop's side of doorbells: which plan each one is bound to, and for how long. */
#pragma once

#include "daemon/core/plan.h"

/* `memfd` is their page, for the client. */
bool doorbells_open(struct session *session, int *memfd, struct error *error);

/* Runs that have started go on. No later ring is heard. Harmless if they are not open. */
void doorbells_close(struct session *session);

bool doorbell_bind(struct request request, const Wire__BindDoorbell *message, struct error *error);
bool doorbell_destroy_plan(struct request request, const Wire__DestroyPlan *message,
                           struct error *error);
bool doorbell_take_error(struct request request, const Wire__TakeError *message,
                         struct error *error);
