#include "daemon/scheduler/cohort.h"

#include "base/clock.h"

#include <stdlib.h>

enum {
    MOST_MISSES = 7,
    GRACE_SHARE = 8, /* a member may lag behind its step group by the step wait over this */
};

#define MEMORY_NS SECOND /* a member that has been quiet for this long is forgotten */

struct member {
    struct list link; /* while it waits */
    struct run *run;
    int64_t deadline, seen_at;
    int64_t due_at; /* with its next step, once a run has ended one. Otherwise NEVER */
    uint64_t cohort;
    bsk_priority priority;
    uint64_t step_group; /* 0 while it waits to start a step */
    uint64_t last_step_group;
    uint64_t position; /* its runs since the step's first */
    int misses;        /* in a row */
    int excused;       /* steps that it must start before it is waited for again */
};

void cohorts_init(struct cohorts *cohorts, struct cohort_waits waits) {
    *cohorts = (struct cohorts){waits};
    list_init(&cohorts->waiting);
    list_init(&cohorts->released);
}

void cohorts_free(struct cohorts *cohorts) {
    table_free_with_values(&cohorts->members);
}

static struct member *member_at(const struct cohorts *cohorts, size_t index) {
    return cohorts->members.entries[index].value;
}

static bool in_one_cohort(const struct member *a, const struct member *b) {
    return a->cohort == b->cohort && a->priority == b->priority;
}

static bool waits_with(const struct member *member, const struct member *other) {
    return other->run && in_one_cohort(member, other) && other->step_group == member->step_group &&
           other->position == member->position;
}

static bool waits_for(const struct member *member, const struct member *other) {
    if (!member->step_group)
        return in_one_cohort(member, other) && other->step_group && !other->excused;
    return other->step_group == member->step_group && other->position + 1 == member->position;
}

static void leave_behind(struct member *member) {
    member->excused = 1 << member->misses;
    member->misses += member->misses < MOST_MISSES;
}

/* Releases the leader's run, and the runs of all members that wait with it. */
static void depart(struct cohorts *cohorts, struct member leader) {
    uint64_t step_group = leader.step_group ? leader.step_group : ++cohorts->step_groups;
    for (size_t i = 0; i < cohorts->members.count; i++) {
        struct member *other = member_at(cohorts, i);
        if (waits_with(&leader, other)) {
            list_remove(&other->link);
            list_append(&cohorts->released, &other->run->task.link);
            other->run = NULL;
            other->step_group = step_group;
        } else if (!leader.step_group && waits_for(&leader, other)) {
            leave_behind(other);
        }
    }
}

static bool waits_for_any(const struct cohorts *cohorts, const struct member *member) {
    for (size_t i = 0; i < cohorts->members.count; i++)
        if (waits_for(member, member_at(cohorts, i)))
            return true;
    return false;
}

/* It need not wait beyond the time at which all that it waits for are due. */
static void shorten_wait(const struct cohorts *cohorts, struct member *member) {
    int64_t latest = 0;
    for (size_t i = 0; i < cohorts->members.count; i++)
        if (waits_for(member, member_at(cohorts, i)))
            latest = max64(latest, member_at(cohorts, i)->due_at);
    member->deadline = min64(member->deadline, latest);
}

/* The wait at a step's first run counts from the first arrival, and a later wait from the last. */
static void wait_or_depart(struct cohorts *cohorts, struct member *member, int64_t now) {
    member->deadline = now + (member->step_group ? cohorts->waits.run_ns : cohorts->waits.step_ns);
    list_append(&cohorts->waiting, &member->link);
    for (size_t i = 0; member->step_group && i < cohorts->members.count; i++)
        if (waits_with(member, member_at(cohorts, i)))
            member_at(cohorts, i)->deadline = member->deadline;
    if (!waits_for_any(cohorts, member))
        depart(cohorts, *member);
    else
        shorten_wait(cohorts, member);
}

static void forget_the_quiet(struct cohorts *cohorts, int64_t now) {
    for (size_t i = cohorts->members.count; i--;)
        if (!member_at(cohorts, i)->run &&
            now - member_at(cohorts, i)->seen_at > MEMORY_NS + cohorts->waits.step_ns)
            free(table_remove(&cohorts->members, cohorts->members.entries[i].key));
}

/* NULL if there is no memory. The client then runs outside any cohort. */
static struct member *enrol(struct cohorts *cohorts, const struct client_state *client) {
    struct error ignored;
    struct member *member = calloc(1, sizeof *member);
    if (member && table_insert(&cohorts->members, client->id, member, &ignored)) {
        member->priority = client->tenant.priority;
        return member;
    }
    free(member);
    return NULL;
}

static bool has_kept_its_group_waiting(const struct cohorts *cohorts, const struct member *member,
                                       int64_t now) {
    list_for_each (link, &cohorts->waiting) {
        const struct member *other = CONTAINER_OF(link, struct member, link);
        if (member->step_group && !other->step_group &&
            other->last_step_group == member->step_group &&
            now - other->seen_at > cohorts->waits.step_ns / GRACE_SHARE)
            return true;
    }
    return false;
}

static void start_step(const struct cohorts *cohorts, struct member *member, uint64_t cohort,
                       int64_t now) {
    if (member->excused)
        member->excused--;
    else if (has_kept_its_group_waiting(cohorts, member, now))
        leave_behind(member);
    else
        member->misses = 0;
    member->cohort = cohort;
    member->last_step_group = member->step_group;
    member->step_group = member->position = 0;
}

uint64_t cohort_of(const struct run *run) {
    for (size_t i = 0; i < run->count; i++)
        if (run->jobs[i].cohort)
            return run->jobs[i].cohort;
    return 0;
}

void cohorts_admit(struct cohorts *cohorts, struct run *run, int64_t now) {
    uint64_t cohort = cohort_of(run);
    if (cohort)
        forget_the_quiet(cohorts, now);
    struct member *member = table_find(&cohorts->members, run->client->id);
    if (!member && cohort && !run->client->gone)
        member = enrol(cohorts, run->client);
    if (!member || member->run || run->is_packing) {
        list_append(&cohorts->released, &run->task.link);
        return;
    }
    if (cohort)
        start_step(cohorts, member, cohort, now);
    else
        member->position++;
    member->run = run;
    member->seen_at = now;
    member->due_at = NEVER;
    wait_or_depart(cohorts, member, now);
}

void cohorts_note_end(struct cohorts *cohorts, const struct run *run, int64_t now) {
    struct member *member =
        run->jobs[run->count - 1].ends_step ? table_find(&cohorts->members, run->client->id) : NULL;
    if (!member || member->run)
        return;
    member->due_at = now + cohorts->waits.step_ns / GRACE_SHARE;
    list_for_each (link, &cohorts->waiting)
        shorten_wait(cohorts, CONTAINER_OF(link, struct member, link));
}

void cohorts_remove(struct cohorts *cohorts, const struct client_state *client) {
    struct member *member = table_remove(&cohorts->members, client->id);
    if (!member)
        return;
    if (member->run) {
        list_remove(&member->link);
        list_append(&cohorts->released, &member->run->task.link);
    }
    free(member);
    for (size_t i = 0; i < cohorts->members.count; i++)
        if (member_at(cohorts, i)->run && !waits_for_any(cohorts, member_at(cohorts, i)))
            depart(cohorts, *member_at(cohorts, i));
}

struct run *cohorts_release(struct cohorts *cohorts, int64_t now) {
    list_for_each (link, &cohorts->waiting) {
        const struct member *member = CONTAINER_OF(link, struct member, link);
        if (now >= member->deadline) {
            depart(cohorts, *member);
            break;
        }
    }
    struct list *link = list_pop(&cohorts->released);
    return link ? CONTAINER_OF(link, struct run, task.link) : NULL;
}
