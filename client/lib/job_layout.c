/* Tells a binding what the operations' signatures say of their structs. */
#include "client/lib/api.h"
#include "kernels/ops/signature_table.h"

static bool describe(const struct signature *signature, bsk_job *job, bsk_job_field *fields,
                     size_t *count, struct error *error) {
    static const char types[] = {
        [FIELD_TENSOR] = 'T', [FIELD_WEIGHT] = 'W',     [FIELD_JOB] = 'P',  [FIELD_FLOAT] = 'f',
        [FIELD_COUNT] = 'I',  [FIELD_ACTIVATION] = 'I', [FIELD_FLAGS] = 'I'};
    size_t needed = 0;
    for_each_field (field, signature)
        needed++;
    if (needed > *count)
        return fail(error, BSK_LIMIT, "%s has %zu fields, but there is room for %zu",
                    signature->name, needed, *count);
    for_each_field (field, signature)
        *fields++ = (bsk_job_field){field->name, (uint32_t)field->offset, types[field->kind]};
    *job = (bsk_job){(uint32_t)signature->type.size, signature->code};
    *count = needed;
    return true;
}

bsk_status bsk_job_layout(const char *operation, bsk_job *job, bsk_job_field *fields,
                          size_t *count) {
    struct error *error = api_error();
    if (!REQUIRE(operation, error) || !REQUIRE(job, error) || !REQUIRE(fields, error) ||
        !REQUIRE(count, error))
        return error->code;
    const struct signature *signature = signature_named(operation, strlen(operation));
    return api_status(
        signature ? describe(signature, job, fields, count, error)
                  : fail(error, BSK_NOT_FOUND, "this libbsk knows no operation \"%s\"", operation));
}
