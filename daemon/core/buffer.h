/* Client memory that the daemon has mapped. Its session holds it, as do programs that use it. */
#pragma once

#include "daemon/core/reservation.h"

struct buffer {
    struct release release; /* owns the memory */
    uint64_t bytes;         /* that jobs may touch */
    int references;
    int plans;   /* that use it and still have an id */
    bool listed; /* it is in its session's table */
    struct vmm_mapping vmm;
    struct device *device;
    struct quota_charges charges;
    struct request removal; /* to answer once the memory is unmapped, if it has a session */
};

bool buffer_add(struct request request, const Wire__AddBuffer *message, struct frame_fds *fds,
                struct error *error);
bool buffer_remove(struct request request, uint64_t id, struct error *error);
void buffer_remove_all(struct session *session);

bool buffer_find(const struct session *session, uint64_t id, struct buffer **buffer,
                 struct error *error);
void buffer_unref(struct buffer *buffer);

/* The VMM buffer that starts where this one ends, if the client still has it; or NULL. */
struct buffer *buffer_next(const struct buffer *buffer);
