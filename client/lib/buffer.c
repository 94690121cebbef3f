#include "client/lib/buffer.h"

#include <unistd.h>

bool buffer_add_host(bsk_client *client, int memfd, size_t bytes, uint64_t *buffer,
                     struct error *error) {
    Wire__AddBuffer add = {MESSAGE(add_buffer), bytes, WIRE__ADD_BUFFER__SOURCE_MEMFD,
                           .memfd = &(Wire__Empty){MESSAGE(empty)}};
    return client_create(client, &REQUEST(ADD_BUFFER, add_buffer, &add), memfd, buffer, error);
}

bool buffer_add_device(bsk_client *client, const struct allocation *memory, uint64_t reservation,
                       uint64_t *buffer, struct error *error) {
    struct export export;
    if (!allocation_export(memory, &export, error))
        return false;
    Wire__CudaIpc ipc = {
        MESSAGE(cuda_ipc), protocol_bytes(export.device), {sizeof export.handle, export.handle}};
    Wire__Vmm vmm = {MESSAGE(vmm), protocol_bytes(export.device), reservation,
                     memory->reservation_bytes,
                     (uintptr_t)memory->base - (uintptr_t)memory->reservation};
    Wire__AddBuffer add = {MESSAGE(add_buffer), memory->bytes, WIRE__ADD_BUFFER__SOURCE_CUDA_IPC,
                           .cuda_ipc = &ipc};
    if (memory->reservation) {
        add.source_case = WIRE__ADD_BUFFER__SOURCE_VMM;
        add.vmm = &vmm;
    }
    bool ok =
        client_create(client, &REQUEST(ADD_BUFFER, add_buffer, &add), export.fd, buffer, error);
    if (export.fd >= 0)
        close(export.fd);
    return ok;
}

/* Any failure but a plan's hold means that the daemon has let go of it anyway. */
bool buffer_remove(bsk_client *client, uint64_t buffer, struct error *error) {
    Wire__Id id = {MESSAGE(id), .id = buffer};
    struct error refusal;
    if (client_call(client, &REQUEST(REMOVE_BUFFER, remove_buffer, &id), &refusal))
        return true;
    if (refusal.code == BSK_IN_USE)
        return fail(error, refusal.code, "%s", refusal.text);
    rpc_drain(&client->rpc); /* a daemon that is shutting down still runs our jobs */
    return true;
}
