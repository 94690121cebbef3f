/* Drafts: models that their creators fill, and then publish all at once. */
#pragma once

#include "daemon/core/allocation.h"
#include "daemon/core/session.h"

bool draft_create(struct request request, const Wire__CreateModel *message, struct error *error);

/* Where a new weight of a draft goes. This takes no reference to the pool. */
bool draft_find_place(const struct session *session, const Wire__CreateWeight *message,
                      struct allocation_pool **pool, struct precedent *precedent,
                      struct error *error);

bool draft_add_weight(struct request request, const Wire__AddToModel *message, struct error *error);
bool draft_add_file(struct request request, const Wire__ModelFile *message, struct frame_fds *fds,
                    struct error *error);
bool draft_set_source(struct request request, const Wire__SetSource *message, struct error *error);

bool draft_publish(struct request request, uint64_t id, struct error *error);
