/*
 * Keeps clients in step, so that their jobs meet on each weight. No threads and no clock here.
 *
 * A cohort is the clients of one priority class whose steps start on one weight. At a step's first
 * run each waits for the others, and those that then leave together are a step group. At each later
 * run one waits, briefly, for those of its step group that are just one run behind. Whoever misses
 * a start, or keeps its step group waiting long at one, is not waited for again until it has shown
 * up: once after its first miss, twice after its second, then four times.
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

/* Every run passes through these two, and most of them at once. The second gives NULL for none. */
void cohorts_admit(struct cohorts *cohorts, struct run *run, int64_t now);
struct run *cohorts_release(struct cohorts *cohorts, int64_t now);

/* For a client that has gone. Those that waited only for it go on. */
void cohorts_remove(struct cohorts *cohorts, const struct client_state *client);

static inline bool cohorts_hold_any(const struct cohorts *cohorts) {
    return !list_empty(&cohorts->waiting) || !list_empty(&cohorts->released);
}
