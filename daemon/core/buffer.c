#include "daemon/core/buffer.h"

#include "daemon/core/pool_work.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

static_assert(+PROTOCOL_IPC_HANDLE_BYTES == BACKEND_IPC_HANDLE_BYTES, "a handle travels whole");

struct import {
    struct pool_work work;
    struct buffer *buffer;
    Wire__AddBuffer__SourceCase source;
    uint8_t ipc_handle[PROTOCOL_IPC_HANDLE_BYTES];
};

static void buffer_released(struct task *task) {
    struct buffer *buffer = CONTAINER_OF(task, struct buffer, release.task);
    struct core *core = buffer->device->core;
    buffer->device->buffers--;
    buffer->device->buffer_bytes -= buffer->release.memory.bytes;
    charges_refund(&buffer->charges);
    if (buffer->vmm.reservation)
        reservation_leave(&buffer->vmm);
    if (buffer->removal.session)
        request_succeed(buffer->removal);
    free(buffer);
    core_end_work(core);
}

void buffer_unref(struct buffer *buffer) {
    if (--buffer->references == 0)
        device_release(buffer->device, &buffer->release, buffer_released);
}

static bool import_memory(struct pool_work *work, struct error *error) {
    const struct import *import = CONTAINER_OF(work, struct import, work);
    struct buffer *buffer = import->buffer;
    struct backend_device *hardware = buffer->device->hardware;
    struct memory *memory = &buffer->release.memory;
    struct quota_charges *charges = &buffer->charges;
    int fd = work->fds.fd[0];
    char *at;
    if (!charges_add(charges, QUOTA_BUFFERS, 1, error))
        return false;
    if (import->source == WIRE__ADD_BUFFER__SOURCE_MEMFD)
        return charges_add(charges, QUOTA_HOST_BUFFERS, 1, error) &&
               charges_add(charges, QUOTA_HOST_MEMORY, buffer->bytes, error) &&
               hardware->backend->import_host(hardware, fd, buffer->bytes, memory, error);
    if (import->source == WIRE__ADD_BUFFER__SOURCE_VMM)
        return reservation_address(&buffer->vmm, &at, error) &&
               hardware->backend->import_vmm(hardware, fd, at, buffer->bytes, memory, error);
    return hardware->backend->import_ipc(hardware, import->ipc_handle, memory, error) &&
           charges_add(charges, QUOTA_DEVICE_ADDRESSES, memory->bytes, error) &&
           (buffer->bytes <= memory->bytes ||
            fail(error, BSK_INVALID,
                 "the allocation holds %" PRIu64 " bytes, not the %" PRIu64 " claimed",
                 memory->bytes, buffer->bytes));
}

static void finish_import(struct pool_work *work, struct error *error) {
    struct import *import = CONTAINER_OF(work, struct import, work);
    struct session *session = work->request.session;
    struct buffer *buffer = import->buffer;
    uint64_t id;
    buffer->device->buffers++;
    buffer->device->buffer_bytes += buffer->release.memory.bytes;
    if (!error->code && request_new_id(work->request, &session->buffers, &id, error) &&
        table_insert(&session->buffers, id, buffer, error)) {
        buffer->listed = true;
        session->buffer_bytes += buffer->bytes;
        request_conclude(work->request, (struct outcome){id});
    } else {
        if (buffer->release.memory.kind == MEMORY_NONE) /* or else once that is released */
            charges_refund(&buffer->charges);
        buffer_unref(buffer);
        request_fail(work->request, error);
    }
    free(import);
}

static bool check_device(const struct device *device, ProtobufCBinaryData uuid,
                         struct error *error) {
    if (protocol_bytes_equal(uuid, device->hardware->uuid))
        return true;
    return fail(error, BSK_WRONG_DEVICE,
                "the memory is on %s, but this connection is bound to %s; connect to that device",
                protocol_printable(uuid).text, device->hardware->uuid);
}

static bool check_source(const struct device *device, const Wire__AddBuffer *message,
                         size_t fd_count, struct error *error) {
    if (message->bytes == 0)
        return fail(error, BSK_INVALID, "a buffer cannot be empty");
    switch (message->source_case) {
    case WIRE__ADD_BUFFER__SOURCE_MEMFD:
        return fd_count == 1 ||
               fail(error, BSK_PROTOCOL, "a host buffer needs 1 descriptor, not %zu", fd_count);
    case WIRE__ADD_BUFFER__SOURCE_CUDA_IPC:
        if (fd_count || message->cuda_ipc->handle.len != PROTOCOL_IPC_HANDLE_BYTES)
            return fail(error, BSK_PROTOCOL, "a CUDA IPC buffer has %d bytes and no descriptor",
                        PROTOCOL_IPC_HANDLE_BYTES);
        return check_device(device, message->cuda_ipc->device, error);
    case WIRE__ADD_BUFFER__SOURCE_VMM:
        if (fd_count != 1)
            return fail(error, BSK_PROTOCOL, "a VMM buffer needs 1 descriptor, not %zu", fd_count);
        return check_device(device, message->vmm->device, error);
    default: return fail(error, BSK_PROTOCOL, "the buffer has no source");
    }
}

bool buffer_add(struct request request, const Wire__AddBuffer *message, struct frame_fds *fds,
                struct error *error) {
    struct session *session = request.session;
    if (!check_source(session->device, message, fds->count, error))
        return false;
    struct import *import = malloc(sizeof *import);
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!import || !buffer) {
        free(import);
        free(buffer);
        return fail_no_memory(error);
    }
    *buffer = (struct buffer){.bytes = message->bytes,
                              .references = 1,
                              .device = session->device,
                              .charges.account = session->account};
    *import = (struct import){
        .work = {.run = import_memory, .finish = finish_import, .request = request},
        .buffer = buffer,
        .source = message->source_case,
    };
    if (import->source == WIRE__ADD_BUFFER__SOURCE_CUDA_IPC)
        memcpy(import->ipc_handle, message->cuda_ipc->handle.data, sizeof import->ipc_handle);
    if (import->source == WIRE__ADD_BUFFER__SOURCE_VMM &&
        !reservation_enter(session, message->vmm, buffer->bytes, &buffer->vmm, error)) {
        free(import);
        free(buffer);
        return false;
    }
    pool_work_start(&import->work, WORK_IMPORT, fds);
    return true;
}

bool buffer_find(const struct session *session, uint64_t id, struct buffer **buffer,
                 struct error *error) {
    *buffer = table_find(&session->buffers, id);
    return *buffer || session_lacks(session, "buffer", id, error);
}

struct buffer *buffer_next(const struct buffer *buffer) {
    struct vmm_mapping *mapping = reservation_next(&buffer->vmm);
    struct buffer *next = mapping ? CONTAINER_OF(mapping, struct buffer, vmm) : NULL;
    return next && next->listed ? next : NULL;
}

bool buffer_remove(struct request request, uint64_t id, struct error *error) {
    struct buffer *buffer;
    if (!buffer_find(request.session, id, &buffer, error))
        return false;
    if (buffer->plans)
        return fail(error, BSK_IN_USE,
                    "the memory is used by %d plan%s; bsk_plan_destroy() comes first",
                    buffer->plans, buffer->plans > 1 ? "s" : "");
    table_remove(&request.session->buffers, id);
    buffer->listed = false;
    request.session->buffer_bytes -= buffer->bytes;
    buffer->removal = request;
    buffer_unref(buffer);
    return true;
}

void buffer_remove_all(struct session *session) {
    for (struct buffer *buffer; (buffer = table_pop(&session->buffers));)
        buffer_unref(buffer);
    table_free(&session->buffers);
}
