#include "kernels/ops/signature_table.h"

#include "kernels/ops/table.h"

#define DECLARE(name) extern const struct signature name##_signature;
OPERATIONS(DECLARE, DECLARE)

#define ADDRESS(name) &name##_signature,
const struct signature *const signatures[] = {OPERATIONS(ADDRESS, ADDRESS) NULL};

const struct signature *signature_named(const char *name, size_t length) {
    const struct signature *const *entry = signatures;
    while (*entry &&
           (strlen((*entry)->name) != length || memcmp((*entry)->name, name, length) != 0))
        entry++;
    return *entry;
}

const struct signature *signature_with_code(bsk_op code) {
    const struct signature *const *entry = signatures;
    while (*entry && (*entry)->code != code)
        entry++;
    return *entry;
}

bool job_expand_any(const bsk_job *job, struct job_sink *sink, struct error *error) {
    if (!job)
        return fail(error, BSK_INVALID, "job is NULL");
    const struct signature *signature = signature_with_code(job->op);
    return signature ? job_expand(signature, job, sink, error)
                     : fail(error, BSK_UNSUPPORTED, "operation %d is unknown to this libbsk",
                            (int)job->op);
}
