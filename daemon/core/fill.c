#include "daemon/core/fill.h"

#include "kernels/packing/device.h"
#include "kernels/packing/pack.h"

#include <semaphore.h>

static struct device *device_of(const struct fill *fill) {
    return fill->work->request.session->device;
}

static bool upload(const struct fill *fill, char *to, const void *from, size_t bytes,
                   struct error *error) {
    struct backend_device *hardware = device_of(fill)->hardware;
    return pool_work_is_wanted(fill->work, error) &&
           hardware->backend->upload(hardware, to, from, bytes, error);
}

/* ---- On the host ---- */

struct host_fill {
    struct weight_sink sink;
    const struct fill *fill;
    char *next;
};

static bool write_piece(struct weight_sink *sink, const void *bytes, size_t count,
                        struct error *error) {
    struct host_fill *host = CONTAINER_OF(sink, struct host_fill, sink);
    host->next += count;
    return upload(host->fill, host->next - count, bytes, count, error);
}

/* ---- On the device ---- */

struct device_fill {
    struct pack_device device;
    const struct fill *fill;
};

static const struct fill *fill_of(struct pack_device *device) {
    return CONTAINER_OF(device, struct device_fill, device)->fill;
}

static bool upload_for_device(struct pack_device *device, char *to, const void *from, size_t bytes,
                              struct error *error) {
    return upload(fill_of(device), to, from, bytes, error);
}

static bool download(struct pack_device *device, void *to, const char *from, size_t bytes,
                     struct error *error) {
    struct backend_device *hardware = device_of(fill_of(device))->hardware;
    return hardware->backend->download(hardware, to, from, bytes, error);
}

struct awaited_run {
    struct run run;
    sem_t ended;
};

static void on_run_ended(struct task *task) {
    sem_post(&CONTAINER_OF(task, struct awaited_run, run.task)->ended);
}

static bool run(struct pack_device *device, const struct job *given, struct error *error) {
    const struct fill *fill = fill_of(device);
    struct job job = *given;
    job.on_host = fill->wanted->refs.met_host_memory;
    struct awaited_run awaited = {{.task = {.kind = TASK_RUN, .done = on_run_ended},
                                   .client = &fill->work->request.session->client,
                                   .jobs = &job,
                                   .count = 1,
                                   .is_packing = true}};
    sem_init(&awaited.ended, 0, 0);
    launcher_post(device_of(fill)->launcher, &awaited.run.task);
    while (sem_wait(&awaited.ended))
        continue;
    sem_destroy(&awaited.ended);
    if (awaited.run.error.code)
        *error = awaited.run.error;
    return !awaited.run.error.code;
}

/* A copy of values from the host counts against the quota. */
static bool prepare_device(struct fill *fill, const struct pack_plan *plan, struct error *error) {
    struct backend_device *hardware = device_of(fill)->hardware;
    bool in_buffers = weight_request_has_buffers(fill->wanted);
    uint64_t bytes = pack_workspace_bytes(plan, in_buffers);
    return pack_suits_device(plan, error) &&
           (in_buffers || charges_add(&fill->charges, QUOTA_WEIGHT_MEMORY, bytes, error)) &&
           hardware->backend->allocate(hardware, bytes, &fill->workspace.memory, error);
}

/* A plain dense matrix is only copied, and a cpu device would pack on one thread. */
static bool is_faster_on_device(const struct fill *fill, const struct pack_plan *plan) {
    const struct weight_source *source = plan->source;
    bool is_copy = plan->packed.form.dense && source->structure == BSK_DENSE &&
                   source->values.dtype == source->type.dtype;
    return device_of(fill)->hardware->speed.waves && !is_copy;
}

/* Values that lie on the host can always be packed there, with no room on the device for a copy. */
bool fill_weight(struct fill *fill, const struct pack_plan *plan, char *weight,
                 struct error *error) {
    bool in_buffers = weight_request_has_buffers(fill->wanted);
    struct error refusal;
    if (!in_buffers && !(is_faster_on_device(fill, plan) && prepare_device(fill, plan, &refusal)))
        return pack_on_host(plan, &(struct host_fill){{.write = write_piece}, fill, weight}.sink,
                            error);
    if (in_buffers && !prepare_device(fill, plan, error))
        return false;
    struct device_fill device = {
        {weight, fill->workspace.memory.data, in_buffers, upload_for_device, download, run}, fill};
    return pack_on_device(plan, &device.device, error);
}
