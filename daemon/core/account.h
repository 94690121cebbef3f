/* What one user holds, against the quotas. Any thread may charge and refund. */
#pragma once

#include "daemon/config.h"

#include <stdatomic.h>
#include <sys/types.h>

/* The thread pool has a work queue for each kind of work, so that none can starve another. */
enum work_kind { WORK_IMPORT, WORK_PACKING, WORK_KINDS };

/* A user's or a client's use of one work queue. The event loop's own. */
struct pool_use {
    int running;
    uint64_t last_turn;
};

struct account {
    uid_t uid;
    uint64_t rights[RIGHT_COUNT];
    _Atomic uint64_t used[QUOTA_COUNT];
    _Atomic uint64_t weights_dropped, weights_freed; /* a weight is refunded once it is freed */
    _Atomic uint64_t allocated_bytes; /* of the allocations that its weights lie in */
    struct pool_use pool_use[WORK_KINDS];
};

static inline bool account_is_administrator(const struct account *account) {
    return account->rights[RIGHT_ADMINISTRATOR];
}

static inline bool account_may_act_for(const struct account *account, const struct account *owner) {
    return account == owner || account_is_administrator(account);
}

bool account_charge(struct account *account, enum quota quota, uint64_t amount,
                    struct error *error);
void account_refund(struct account *account, enum quota quota, uint64_t amount);

/* What one object has been charged, so that it can all be refunded at once. */
struct quota_charges {
    struct account *account;
    uint64_t amounts[QUOTA_COUNT];
};

bool charges_add(struct quota_charges *charges, enum quota quota, uint64_t amount,
                 struct error *error);
void charges_refund(struct quota_charges *charges);
