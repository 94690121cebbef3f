#include "daemon/scheduler/fair_share.h"

#include <math.h>

enum { CLASS_RATIO = 16 };

static void node_init(struct fair_share_node *node, double weight) {
    *node = (struct fair_share_node){.weight = weight};
    list_init(&node->link);
    list_init(&node->members);
}

void user_share_init(struct user_share *user, uint64_t max_share) {
    *user = (struct user_share){.max_share = max_share};
    node_init(&user->node, 1);
}

void tenant_init(struct tenant *tenant, struct user_share *user, bsk_priority priority,
                 uint32_t share) {
    node_init(&tenant->node, share);
    tenant->user = user;
    tenant->priority = priority;
}

void scheduler_init(struct scheduler *scheduler) {
    node_init(&scheduler->device, 1);
    for (size_t priority = 0; priority < COUNT_OF(scheduler->classes); priority++)
        node_init(&scheduler->classes[priority], pow(CLASS_RATIO, (double)priority));
}

static void join(struct fair_share_node *parent, struct fair_share_node *node) {
    if (!list_empty(&node->link))
        return;
    node->service = fmax(node->service, parent->clock); /* idling earns no credit */
    list_append(&parent->members, &node->link);
}

static void leave_if_idle(struct fair_share_node *node) {
    if (list_empty(&node->members))
        list_remove(&node->link);
}

/* A user with no work keeps its last weight, for the launches that are yet to be charged. */
static void set_shares(struct user_share *user, uint64_t shares) {
    user->shares = shares;
    if (shares)
        user->node.weight = (double)(shares < user->max_share ? shares : user->max_share);
}

void scheduler_add(struct scheduler *scheduler, struct tenant *tenant, struct list *work) {
    struct fair_share_node *class = &scheduler->classes[tenant->priority];
    struct user_share *user = tenant->user;
    if (list_empty(&tenant->node.members))
        set_shares(user, user->shares + (uint64_t)tenant->node.weight);
    list_append(&tenant->node.members, work);
    join(&user->node, &tenant->node);
    join(class, &user->node);
    join(&scheduler->device, class);
}

void scheduler_remove(struct scheduler *scheduler, struct tenant *tenant, struct list *work) {
    struct user_share *user = tenant->user;
    if (list_empty(work))
        return;
    list_remove(work);
    if (list_empty(&tenant->node.members))
        set_shares(user, user->shares - (uint64_t)tenant->node.weight);
    leave_if_idle(&tenant->node);
    leave_if_idle(&user->node);
    leave_if_idle(&scheduler->classes[tenant->priority]);
}

static struct fair_share_node *choose(struct fair_share_node *parent) {
    struct fair_share_node *best = CONTAINER_OF(parent->members.next, struct fair_share_node, link);
    list_for_each (link, &parent->members) {
        struct fair_share_node *node = CONTAINER_OF(link, struct fair_share_node, link);
        if (node->service < best->service ||
            (node->service == best->service && node->weight > best->weight))
            best = node;
    }
    parent->clock = fmax(parent->clock, best->service);
    return best;
}

struct list *scheduler_next(struct scheduler *scheduler) {
    return scheduler_is_empty(scheduler) ? NULL
                                         : choose(choose(choose(&scheduler->device)))->members.next;
}

void scheduler_charge(struct scheduler *scheduler, struct tenant *tenant, int64_t ns) {
    struct fair_share_node *class = &scheduler->classes[tenant->priority];
    tenant->node.service += (double)ns / tenant->node.weight;
    tenant->user->node.service += (double)ns / tenant->user->node.weight;
    class->service += (double)ns / class->weight;
}
