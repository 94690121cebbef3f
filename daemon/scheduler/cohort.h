/*
 * Keeps clients in step, so that their jobs meet on each weight. No threads and no clock here.
 *
 * A cohort is the clients of one priority class whose steps start on one weight. At a step's first
 * run each member waits for the others, and those that are released together are a step group. At
 * each later run a member waits, briefly, for those of its step group that are one run behind.
 *
 * A member that misses the start of a step, or keeps its step group waiting long there, is not
 * waited for until it has started more steps: one after its first miss, then two, then four.
 */
#pragma once

#include "base/table.h"
#include "daemon/scheduler/task.h"

struct cohort_waits {
    int64_t step_ns, run_ns;
};

struct cohorts {
    struct cohort_waits waits;
    struct table members; /* by client */
    struct list waiting;  /* members */
    struct list released; /* runs */
    uint64_t step_groups;
};

void cohorts_init(struct cohorts *cohorts, struct cohort_waits waits);
void cohorts_free(struct cohorts *cohorts);

/* The id of the weight on which a run starts a step, or 0. */
uint64_t cohort_of(const struct run *run);

/* Every run passes through these two, most with no wait. The second gives NULL if none is due. */
void cohorts_admit(struct cohorts *cohorts, struct run *run, int64_t now);
struct run *cohorts_release(struct cohorts *cohorts, int64_t now);

/* For every run. After one that ends a step, its client has little time to come back. */
void cohorts_note_end(struct cohorts *cohorts, const struct run *run, int64_t now);

/* For a client that has gone. Members that waited only for it are released. */
void cohorts_remove(struct cohorts *cohorts, const struct client_state *client);

static inline bool cohorts_hold_any(const struct cohorts *cohorts) {
    return !list_empty(&cohorts->waiting) || !list_empty(&cohorts->released);
}
