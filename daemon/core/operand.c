#include "daemon/core/operand.h"

#include "daemon/core/reservation.h"

#include <inttypes.h>
#include <stdio.h>

bool operand_read(const char *name, const Wire__Tensor *message, struct operand *operand,
                  uint64_t *end, struct error *error) {
    if (message->n_shape > BSK_MAX_RANK || message->n_stride != message->n_shape)
        return fail(error, BSK_INVALID, "%s has %zu lengths and %zu strides; the most axes is %d",
                    name, message->n_shape, message->n_stride, BSK_MAX_RANK);
    bsk_tensor tensor = {.dtype = (bsk_dtype)message->dtype, .rank = (int32_t)message->n_shape};
    for (int i = 0; i < tensor.rank; i++) {
        tensor.shape[i] = message->shape[i];
        tensor.stride[i] = message->stride[i];
    }
    uint64_t bytes;
    if (!tensor_measure(&tensor, &bytes, error))
        return fail_within(error, "%s", name);
    if (message->offset & (uint64_t)(dtype_size(tensor.dtype) - 1))
        return fail(error, BSK_INVALID, "%s starts at byte %" PRIu64 ", which is misaligned for %s",
                    name, message->offset, dtype_name(tensor.dtype));
    if (__builtin_add_overflow(message->offset, bytes, end))
        *end = UINT64_MAX;
    *operand = (struct operand){name, tensor};
    return true;
}

/* Adds an object to a table of holds, unless it is there. */
static bool hold(struct table *held, void *object, int *references, struct error *error) {
    if (table_find(held, (uintptr_t)object))
        return true;
    if (!table_insert(held, (uintptr_t)object, object, error))
        return false;
    ++*references;
    return true;
}

bool holds_operand(struct holds *holds, const char *name, const Wire__Tensor *message,
                   struct operand *operand, struct error *error) {
    uint64_t end;
    struct buffer *buffer;
    *operand = (struct operand){.name = name};
    if (!message)
        return true;
    if (!operand_read(name, message, operand, &end, error))
        return false;
    if (!tensor_elements(&operand->tensor))
        return true;
    if (!buffer_find(holds->session, message->buffer, &buffer, error))
        return fail_within(error, "%s", name);
    uint64_t covered = 0;
    for (struct buffer *next = buffer; covered < end; next = reservation_next(next)) {
        if (!next)
            return fail(error, BSK_INVALID,
                        "%s runs from byte %" PRIu64 " to %" PRIu64
                        ", past the end of its buffer of %" PRIu64 " bytes",
                        name, message->offset, end, covered);
        if (!hold(&holds->buffers, next, &next->references, error))
            return false;
        covered += next->bytes;
    }
    operand->tensor.data = buffer->release.memory.data + message->offset;
    holds->met_host_memory |= buffer->release.memory.kind == MEMORY_HOST;
    return true;
}

bool holds_weight(struct holds *holds, uint64_t id, struct handle **handle, struct error *error) {
    return weight_find(holds->session, id, handle, error) &&
           hold(&holds->weights, (*handle)->weight, &(*handle)->weight->references, error);
}

void holds_release(struct holds *holds) {
    for (struct buffer *buffer; (buffer = table_pop(&holds->buffers));)
        buffer_unref(buffer);
    for (struct weight *weight; (weight = table_pop(&holds->weights));)
        weight_unref(weight);
    table_free(&holds->buffers);
    table_free(&holds->weights);
}

static bool fail_dtype(const struct operand *operand, unsigned dtypes, struct error *error) {
    char allowed[64] = "";
    for (size_t used = 0; dtypes; dtypes &= dtypes - 1)
        used += (size_t)snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? " or " : "",
                                 dtype_name((bsk_dtype)__builtin_ctz(dtypes)));
    return fail(error, BSK_INVALID, "%s is %s, but must be %s", operand->name,
                dtype_name(operand->tensor.dtype), allowed);
}

bool operand_expect(const struct operand *operand, unsigned dtypes, int least_rank, int most_rank,
                    struct error *error) {
    const bsk_tensor *tensor = &operand->tensor;
    if (tensor->rank < least_rank || tensor->rank > most_rank)
        return fail(error, BSK_INVALID, "%s is %s, but must have %s %d axes", operand->name,
                    tensor_shape(tensor).text, tensor->rank < least_rank ? "at least" : "at most",
                    tensor->rank < least_rank ? least_rank : most_rank);
    return !tensor->rank || DTYPE(tensor->dtype) & dtypes || fail_dtype(operand, dtypes, error);
}

bool operand_check_output(const struct operand *output, const struct operand *const *others,
                          size_t count, struct error *error) {
    if (!tensor_is_injective(&output->tensor))
        return fail(error, BSK_INVALID, "%s overlaps itself: an output's strides must nest",
                    output->name);
    for (size_t i = 0; i < count; i++)
        if (others[i] != output && tensors_overlap(&output->tensor, &others[i]->tensor))
            return fail(error, BSK_INVALID, "%s overlaps %s: an output needs memory of its own",
                        output->name, others[i]->name);
    return true;
}
