/* Turns a tensor on the wire into an address that is safe to use, and checks its type and shape. */
#pragma once

#include "daemon/core/buffer.h"
#include "daemon/core/weight.h"

/* A checked tensor, and the name that errors give it. Rank 0 means that it is absent. */
struct operand {
    const char *name;
    bsk_tensor tensor;
};

/* Checks all but its place. Its data stays NULL; `end` is the offset just past it. */
bool operand_read(const char *name, const Wire__Tensor *message, struct operand *operand,
                  uint64_t *end, struct error *error);

/* The buffers and weights that some jobs use. Each is held once, until holds_release(). */
struct holds {
    const struct session *session;
    struct table buffers, weights;
    bool met_host_memory; /* holds_operand() only ever sets it */
};

/* `message` may be NULL, for an absent operand. */
bool holds_operand(struct holds *holds, const char *name, const Wire__Tensor *message,
                   struct operand *operand, struct error *error);
bool holds_weight(struct holds *holds, uint64_t id, struct handle **handle, struct error *error);
void holds_release(struct holds *holds);

#define DTYPE(dtype) (1U << (dtype))
#define DTYPES_HALF (DTYPE(BSK_F16) | DTYPE(BSK_BF16))
#define DTYPES_8_BIT (DTYPE(BSK_E4M3) | DTYPE(BSK_I8))
#define DTYPES_FLOAT (DTYPES_HALF | DTYPE(BSK_F32))
#define DTYPES_INDEX (DTYPE(BSK_I32) | DTYPE(BSK_I64))

/* Checks that it has one of `dtypes`, and from `least_rank` to `most_rank` axes. */
bool operand_expect(const struct operand *operand, unsigned dtypes, int least_rank, int most_rank,
                    struct error *error);

/* Checks that an output overlaps neither itself nor any of `others`, which may list it too. */
bool operand_check_output(const struct operand *output, const struct operand *const *others,
                          size_t count, struct error *error);
