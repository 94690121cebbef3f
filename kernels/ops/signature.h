/*
 * What libbsk and the daemon both know of an operation: its name, and the fields of its job's
 * struct.
 *
 * The list of fields drives a job's encoding and decoding, the checks of each tensor's bounds,
 * type, rank and overlap, and the Python binding's layouts. The fuzzer needs a sample of each
 * field.
 */
#pragma once

#include "base/growable.h"
#include "kernels/common/operand.h"

#include <bsk/jobs.h>

enum { SIGNATURE_MOST_FIELDS = 16, SIGNATURE_MOST_FLAGS = 8, COMPOSITE_MOST_JOBS = 4 };

enum field_kind {
    FIELD_TENSOR,
    FIELD_WEIGHT,
    FIELD_FLOAT,
    FIELD_COUNT, /* a uint32_t */
    FIELD_ACTIVATION,
    FIELD_FLAGS,
    FIELD_JOB /* a pointer to another job, in a composite */
};

struct field {
    const char *name;
    enum field_kind kind;
    size_t offset;

    /* Of a tensor. Its types may be DTYPES_ANY, if they depend on the other operands. */
    unsigned dtypes;
    int least_rank, most_rank;
    bool optional;
    bool output;         /* it may overlap neither itself nor another operand... */
    bool interleaves;    /* ...unless both have this, as two views of one tensor might */
    uint32_t input_with; /* a flag that makes this output an input */

    const char
        *flags[SIGNATURE_MOST_FLAGS]; /* of FIELD_FLAGS: the name of each bit, from the lowest on */
};

#define FIELD(job, member, its_kind)                                                               \
    .name = #member, .kind = (its_kind), .offset = offsetof(job, member)
#define TENSOR(job, member, its_dtypes, least, most)                                               \
    FIELD(job, member, FIELD_TENSOR), .dtypes = (its_dtypes), .least_rank = (least),               \
        .most_rank = (most)

struct signature;

/* Takes the jobs that a job stands for. Each is whole, whatever size its caller gave. */
struct job_sink {
    bool (*take)(struct job_sink *sink, const struct signature *signature, const bsk_job *job,
                 struct error *error);
};

struct signature {
    const char *name;
    bsk_op code;
    struct growable type;
    struct field fields[SIGNATURE_MOST_FIELDS + 1]; /* in the struct's order, and then zeros */
    bool (*expand)(const bsk_job *job, struct job_sink *sink,
                   struct error *error); /* of a composite */
};

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is being declared.
#define for_each_field(each, signature)                                                            \
    for (const struct field *each = (signature)->fields; (each)->name; (each)++)
// NOLINTEND(bugprone-macro-parentheses)

/* Room for any job. */
union any_job {
    bsk_job job;
    char bytes[sizeof(bsk_job) + SIGNATURE_MOST_FIELDS * sizeof(bsk_tensor)];
    bsk_tensor alignment;
};

static inline void *field_in(const bsk_job *job, const struct field *field) {
    return (char *)job + field->offset;
}

/* Copies a caller's job of this operation, from any release, and refuses flags that are unknown. */
bool job_read(const struct signature *signature, const bsk_job *given, bsk_job *job,
              struct error *error);

/* The same, and gives it to `sink`; or for a composite, the jobs that it stands for. */
bool job_expand(const struct signature *signature, const bsk_job *given, struct job_sink *sink,
                struct error *error);
