#include "client/lib/loan.h"

#include "client/lib/buffer.h"

static bool find_on_device(const char *at, struct allocation *allocation, struct error *error) {
    return allocation_find(at, allocation) ||
           fail(error, BSK_INVALID, "%p is not CUDA device memory", (const void *)at);
}

static bool add_buffer(bsk_client *client, struct loan *loan, const struct allocation *allocation,
                       uint64_t *buffer, struct error *error) {
    struct error ignored;
    *buffer = 0;
    /* No reservation of the program's starts at the loan's own address. */
    if (!buffer_add_device(client, allocation, (uintptr_t)loan + loan->reservations, buffer, error))
        return false;
    if (table_add_key(&loan->buffers, *buffer, error))
        return true;
    buffer_remove(client, *buffer, &ignored);
    return false;
}

/* Its buffers are not among the regions, where another thread's plan could come to rely on them. */
bool loan_add(bsk_client *client, struct loan *loan, struct span span, Wire__Tensor *message,
              struct error *error) {
    struct allocation allocation;
    if (!find_on_device(span.first, &allocation, error) ||
        !allocation_await_writes(&allocation, error))
        return false;
    if (region_locate(client, span, message, NULL, error))
        return true;
    loan->reservations++;
    message->offset = (uintptr_t)span.first - (uintptr_t)allocation.base;
    bool ok = add_buffer(client, loan, &allocation, &message->buffer, error);
    for (uint64_t next; ok && allocation.reservation &&
                        allocation.base + allocation.bytes < span.first + span.bytes;)
        ok = find_on_device(allocation.base + allocation.bytes, &allocation, error) &&
             add_buffer(client, loan, &allocation, &next, error);
    return ok;
}

void loan_end(bsk_client *client, struct loan *loan) {
    struct error ignored;
    for (size_t i = 0; i < loan->buffers.count; i++)
        buffer_remove(client, loan->buffers.entries[i].key, &ignored);
    table_free(&loan->buffers);
}
