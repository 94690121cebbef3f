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
    case FAULT_ID:
        return fail(error, BSK_INVALID, "token %d has id %d, outside the weight's %d rows",
                    fault->where, fault->value, fault->limit);
    case FAULT_EXPERT:
        return fail(error, BSK_INVALID,
                    "token %d has expert %d, outside the weight's %d experts; -1 skips a choice",
                    fault->where, fault->value, fault->limit);
    case FAULT_POSITION:
        return fail(error, BSK_INVALID, "sequence %d has a token at %d, outside cos_sin's %d rows",
                    fault->where, fault->value, fault->limit);
    case FAULT_LOGITS:
        return fail(error, BSK_INVALID, "token %d's greatest logit, for id %d, is not finite",
                    fault->where, fault->value);
    case FAULT_NO_MEMORY: return fail_no_memory(error);
    default:
        return fail(error, BSK_INVALID, "token %d has slot %d, outside the cache's %d slots",
                    fault->where, fault->value, fault->limit);
    }
}
