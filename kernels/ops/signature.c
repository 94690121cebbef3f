#include "kernels/ops/signature.h"

static uint32_t known_flags(const struct field *field) {
    uint32_t known = 0;
    for (size_t bit = 0; bit < COUNT_OF(field->flags); bit++)
        known |= (uint32_t)(field->flags[bit] != NULL) << bit;
    return known;
}

bool job_read(const struct signature *signature, const bsk_job *given, bsk_job *job,
              struct error *error) {
    if (!given || given->op != signature->code)
        return fail(error, BSK_INVALID, "a %s was expected", signature->type.name);
    if (!growable_read(signature->type, given, given->size, job, error))
        return false;
    for_each_field (field, signature)
        if (field->kind == FIELD_FLAGS &&
            !check_known_flags(*(const uint32_t *)field_in(job, field), known_flags(field), error))
            return false;
    return true;
}

bool job_expand(const struct signature *signature, const bsk_job *given, struct job_sink *sink,
                struct error *error) {
    union any_job own;
    return job_read(signature, given, &own.job, error) &&
           (signature->expand ? signature->expand(&own.job, sink, error)
                              : sink->take(sink, signature, &own.job, error));
}
