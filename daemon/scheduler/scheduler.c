#include "daemon/scheduler/scheduler.h"

#include <math.h>

enum { CLASS_RATIO = 16 };

static void claim_init(struct claim *claim, double weight) {
    *claim = (struct claim){.weight = weight};
    list_init(&claim->link);
    list_init(&claim->members);
}

void user_claim_init(struct user_claim *user, uint64_t max_share) {
    *user = (struct user_claim){.max_share = max_share};
    claim_init(&user->claim, 1);
}

void tenant_init(struct tenant *tenant, struct user_claim *user, bsk_priority priority,
                 uint32_t share) {
    claim_init(&tenant->claim, share);
    tenant->user = user;
    tenant->priority = priority;
}

void scheduler_init(struct scheduler *scheduler) {
    claim_init(&scheduler->device, 1);
    for (size_t priority = 0; priority < COUNT_OF(scheduler->classes); priority++)
        claim_init(&scheduler->classes[priority], pow(CLASS_RATIO, (double)priority));
}

static void join(struct claim *parent, struct claim *claim) {
    if (!list_empty(&claim->link))
        return;
    claim->service = fmax(claim->service, parent->clock); /* idling earns no credit */
    list_append(&parent->members, &claim->link);
}

static void leave_if_idle(struct claim *claim) {
    if (list_empty(&claim->members))
        list_remove(&claim->link);
}

/* A user with no work keeps its last weight, for the launches that are yet to be charged. */
static void set_shares(struct user_claim *user, uint64_t shares) {
    user->shares = shares;
    if (shares)
        user->claim.weight = (double)(shares < user->max_share ? shares : user->max_share);
}

void scheduler_add(struct scheduler *scheduler, struct tenant *tenant, struct list *work) {
    struct claim *class = &scheduler->classes[tenant->priority];
    struct user_claim *user = tenant->user;
    if (list_empty(&tenant->claim.members))
        set_shares(user, user->shares + (uint64_t)tenant->claim.weight);
    list_append(&tenant->claim.members, work);
    join(&user->claim, &tenant->claim);
    join(class, &user->claim);
    join(&scheduler->device, class);
}

void scheduler_remove(struct scheduler *scheduler, struct tenant *tenant, struct list *work) {
    struct user_claim *user = tenant->user;
    if (list_empty(work))
        return;
    list_remove(work);
    if (list_empty(&tenant->claim.members))
        set_shares(user, user->shares - (uint64_t)tenant->claim.weight);
    leave_if_idle(&tenant->claim);
    leave_if_idle(&user->claim);
    leave_if_idle(&scheduler->classes[tenant->priority]);
}

static struct claim *choose(struct claim *parent) {
    struct claim *best = CONTAINER_OF(parent->members.next, struct claim, link);
    list_for_each (link, &parent->members) {
        struct claim *claim = CONTAINER_OF(link, struct claim, link);
        if (claim->service < best->service ||
            (claim->service == best->service && claim->weight > best->weight))
            best = claim;
    }
    parent->clock = fmax(parent->clock, best->service);
    return best;
}

struct list *scheduler_next(struct scheduler *scheduler) {
    return scheduler_is_empty(scheduler) ? NULL
                                         : choose(choose(choose(&scheduler->device)))->members.next;
}

void scheduler_charge(struct scheduler *scheduler, struct tenant *tenant, int64_t ns) {
    struct claim *class = &scheduler->classes[tenant->priority];
    tenant->claim.service += (double)ns / tenant->claim.weight;
    tenant->user->claim.service += (double)ns / tenant->user->claim.weight;
    class->service += (double)ns / class->weight;
}
