#include "kernels/common/status.h"

bool fault_check(const struct fault *fault, struct error *error) {
    switch (fault->kind) {
    case FAULT_NONE: return true;
    case FAULT_LENGTH:
        return fail(error, BSK_INVALID,
                    "sequence %d has length %d, outside the 0 to %d that this page table allows",
                    fault->where, fault->value, fault->limit);
    case FAULT_PAGE:
        return fail(error, BSK_INVALID, "sequence %d uses page %d, outside the cache's %d pages",
                    fault->where, fault->value, fault->limit);
    default:
        return fail(error, BSK_INVALID, "token %d has slot %d, outside the cache's %d slots",
                    fault->where, fault->value, fault->limit);
    }
}
