#include "daemon/core/resource_refs.h"

#include "daemon/core/wire_tensor.h"

#include <inttypes.h>

/* Adds an object to the table and takes a reference to it, unless it is there already. */
static bool add_reference(struct table *objects, void *object, int *references,
                          struct error *error) {
    if (table_find(objects, (uintptr_t)object))
        return true;
    if (!table_insert(objects, (uintptr_t)object, object, error))
        return false;
    ++*references;
    return true;
}

bool refs_add_tensor(struct resource_refs *refs, const char *name, const Wire__Tensor *message,
                     bsk_tensor *tensor, struct error *error) {
    uint64_t end;
    struct buffer *buffer;
    if (!wire_tensor_read(name, message, tensor, &end, error))
        return false;
    if (!tensor_elements(tensor))
        return true;
    if (!buffer_find(refs->session, message->buffer, &buffer, error))
        return fail_within(error, "%s", name);
    uint64_t covered = 0;
    for (struct buffer *next = buffer; covered < end; next = buffer_next(next)) {
        if (!next)
            return fail(error, BSK_INVALID,
                        "%s runs from byte %" PRIu64 " to %" PRIu64
                        ", past the end of its buffer of %" PRIu64 " bytes",
                        name, message->offset, end, covered);
        if (!add_reference(&refs->buffers, next, &next->references, error))
            return false;
        covered += next->bytes;
    }
    tensor->data = buffer->release.memory.data + message->offset;
    refs->met_host_memory |= buffer->release.memory.kind == MEMORY_HOST;
    return true;
}

bool refs_add_weight(struct resource_refs *refs, uint64_t id, struct handle **handle,
                     struct error *error) {
    return handle_find(refs->session, id, handle, error) &&
           add_reference(&refs->weights, (*handle)->weight, &(*handle)->weight->references, error);
}

void refs_release(struct resource_refs *refs) {
    for (struct buffer *buffer; (buffer = table_pop(&refs->buffers));)
        buffer_unref(buffer);
    for (struct weight *weight; (weight = table_pop(&refs->weights));)
        weight_unref(weight);
    table_free(&refs->buffers);
    table_free(&refs->weights);
}
