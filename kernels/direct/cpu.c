/* Direct mode on a cpu device. Jobs run to their end in the calling thread. */
#include "kernels/device/memfd.h"
#include "kernels/direct/device.h"
#include "kernels/ops/op_table.h"

#include <stdlib.h>
#include <sys/mman.h>

static bool map(int fd, uint64_t bytes, struct memory *memory, struct error *error) {
    return memfd_map(fd, NULL, bytes, PROT_READ, memory, error);
}

static bool replace(int fd, struct memory *memory, struct error *error) {
    return memfd_map(fd, memory->data, memory->bytes, PROT_READ, memory, error);
}

static bool launch(struct direct_device *device, const struct direct_program *program,
                   const struct direct_stream *stream, struct error *error) {
    (void)device;
    if (stream->handle)
        return fail(error, BSK_UNSUPPORTED,
                    "a cpu device runs direct jobs at once, so the stream must be NULL");
    for (const struct job *job = program->jobs; job < program->jobs + program->count; job++) {
        struct launch whole = whole_launch(job);
        struct kernel_status status;
        launch_on_cpu(&whole, &status);
        if (!fault_check(&status.fault, error))
            return fail_within(error, "job %zu", job->number);
    }
    return true;
}

static void close_device(struct direct_device *device) {
    free(device);
}

static const struct direct_backend cpu_backend = {.launch = launch, .close = close_device};

bool direct_open_cpu(struct direct_device **device, struct error *error) {
    struct direct_device *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct direct_device){&cpu_backend, CPU_CARD};
    mapped_weights_init(&made->weights, (struct mapper){map, replace, memfd_unmap});
    *device = made;
    return true;
}
