#include "daemon/core/scheduler.h"

void tenant_init(struct tenant *tenant) {
    *tenant = (struct tenant){0};
    list_init(&tenant->link);
    list_init(&tenant->work);
}

void scheduler_init(struct scheduler *scheduler) {
    *scheduler = (struct scheduler){0};
    list_init(&scheduler->tenants);
}

void scheduler_add(struct scheduler *scheduler, struct tenant *tenant, struct list *work) {
    if (list_empty(&tenant->work)) {
        tenant->service = max64(tenant->service, scheduler->clock); /* idling earns no credit */
        list_append(&scheduler->tenants, &tenant->link);
    }
    list_append(&tenant->work, work);
}

void scheduler_remove(struct tenant *tenant, struct list *work) {
    list_remove(work);
    if (list_empty(&tenant->work))
        list_remove(&tenant->link);
}

struct list *scheduler_next(struct scheduler *scheduler) {
    struct tenant *neediest = NULL;
    list_for_each (link, &scheduler->tenants) {
        struct tenant *tenant = CONTAINER_OF(link, struct tenant, link);
        if (!neediest || tenant->service < neediest->service)
            neediest = tenant;
    }
    if (!neediest)
        return NULL;
    scheduler->clock = max64(scheduler->clock, neediest->service);
    return neediest->work.next;
}

void scheduler_charge(struct tenant *tenant, int64_t ns) {
    tenant->service += ns;
}
