#include "daemon/core/account.h"

#include <inttypes.h>

bool account_charge(struct account *account, enum quota quota, uint64_t amount,
                    struct error *error) {
    uint64_t limit = account->rights[quota];
    uint64_t used = account->used[quota];
    do {
        if (amount > limit - used)
            return fail(error, BSK_LIMIT,
                        "user %u has %" PRIu64 " of its quota of %" PRIu64
                        " for %s, and needs %" PRIu64 " more",
                        account->uid, used, limit, quota_name(quota), amount);
    } while (!atomic_compare_exchange_weak(&account->used[quota], &used, used + amount));
    return true;
}

void account_refund(struct account *account, enum quota quota, uint64_t amount) {
    account->used[quota] -= amount;
}

bool charges_add(struct quota_charges *charges, enum quota quota, uint64_t amount,
                 struct error *error) {
    if (!account_charge(charges->account, quota, amount, error))
        return false;
    charges->amounts[quota] += amount;
    return true;
}

void charges_refund(struct quota_charges *charges) {
    for (int quota = 0; quota < QUOTA_COUNT; quota++) {
        if (charges->amounts[quota])
            account_refund(charges->account, (enum quota)quota, charges->amounts[quota]);
        charges->amounts[quota] = 0;
    }
}
