/*
 * For libFuzzer: an input is one request to the daemon's core, from a session that has a buffer,
 * weights and a plan. Jobs that pass their checks are run, on memory that AddressSanitizer watches.
 * The last argument is a folder for the corpus, which this seeds.
 */
#include "base/memfd.h"
#include "daemon/core/dispatch.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/weight_name.h"
#include "kernels/device/open.h"
#include "kernels/ops/op_table.h"
#include "tests/fuzz/samples.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct core core;
static struct session *session;
static const struct backend *cpu;
static int memfd, sealed_memfd;
static const char *corpus;
static struct error refusal;

static void require(bool ok, const struct error *error) {
    if (!ok) {
        fprintf(stderr, "%s\n", error->text);
        abort();
    }
}

static bool import_to_heap(struct backend_device *device, int fd, uint64_t bytes,
                           struct memory *memory, struct error *error) {
    if (bytes > SAMPLE_MEMORY_BYTES)
        return fail_no_memory(error);
    return cpu->allocate(device, bytes, memory, error) && pread(fd, memory->data, bytes, 0) >= 0;
}

static int launch_if_quick(struct backend_device *device, const struct device_launch *queued,
                           struct error *error) {
    const struct job *jobs = queued->launch.jobs[0];
    for (const struct job *job = jobs; job < jobs + queued->length; job++)
        if (job->cost.flops + job->cost.bytes >= 1e7 || job->parts >= 100)
            return fail(error, BSK_LIMIT, "too slow to fuzz");
    return cpu->launch(device, queued, error);
}

static void take_reply(void *connection, const Wire__Reply *reply, int fd) {
    (void)connection;
    (void)fd;
    require(protobuf_c_message_check(&reply->base), &(struct error){.text = "a malformed reply"});
    if (reply->body_case == WIRE__REPLY__BODY_ERROR)
        error_set(&refusal, (bsk_status)reply->error->code, "%s", reply->error->text);
}

static void settle(void) {
    while (core.busy)
        uv_run(core.loop, UV_RUN_ONCE);
}

/* True if the session is as it was. */
static bool serve(const uint8_t *bytes, size_t size) {
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    struct frame frame = {bytes, size};
    const Wire__Request *request =
        protocol_decode(&wire__request__descriptor, bytes, size, &arena, &refusal);
    Wire__Request__BodyCase body = request ? request->body_case : WIRE__REQUEST__BODY__NOT_SET;
    arena_free(&arena);
    if (body == WIRE__REQUEST__BODY_ADD_BUFFER || body == WIRE__REQUEST__BODY_CREATE_WEIGHT)
        frame.fds = (struct frame_fds){.fd = {dup(memfd)}, .count = 1};
    if (body == WIRE__REQUEST__BODY_ADD_FILE)
        frame.fds = (struct frame_fds){.fd = {dup(sealed_memfd)}, .count = 1};
    refusal.code = BSK_OK;
    dispatch_frame(session, &frame, &refusal);
    settle();
    return refusal.code || body == WIRE__REQUEST__BODY_SUBMIT;
}

static void serve_sample(const Wire__Request *request) {
    uint8_t bytes[1024];
    size_t size = wire__request__pack(request, bytes);
    serve(bytes, size);
    require(!refusal.code, &refusal);
    if (!corpus)
        return;
    static int count;
    char path[4096];
    snprintf(path, sizeof path, "%s/sample-%d", corpus, count++);
    FILE *file = fopen(path, "wb");
    require(file && fwrite(bytes, size, 1, file) && !fclose(file),
            &(struct error){.text = "cannot write the corpus"});
}

static struct {
    const char *op, *argument;
    bool is_sampled;
} sought;

static void look_in_sample(const Wire__Request *request) {
    if (request->body_case != WIRE__REQUEST__BODY_SUBMIT)
        return;
    const Wire__Job *job = request->submit->jobs[0];
    if (job->op_case != WIRE__JOB__OP_CALL || !protocol_bytes_equal(job->call->op, sought.op))
        return;
    for (size_t i = 0; i < job->call->n_arguments; i++)
        sought.is_sampled |= protocol_bytes_equal(job->call->arguments[i]->name, sought.argument);
}

static void require_sample(const struct signature *signature, const char *argument) {
    sought = (typeof(sought)){signature->name, argument};
    samples_of_use(look_in_sample);
    require(sought.is_sampled || fail(&refusal, BSK_NOT_FOUND,
                                      "no sample gives %s its %s; add one to tests/fuzz/samples.c",
                                      signature->name, argument),
            &refusal);
}

/* Mutation would seldom come upon an argument's name. */
static void require_a_sample_of_each_argument(const struct signature *signature) {
    for_each_field (field, signature) {
        if (field->kind != FIELD_FLAGS)
            require_sample(signature, field->name);
        for (size_t bit = 0; bit < COUNT_OF(field->flags) && field->flags[bit]; bit++)
            require_sample(signature, field->flags[bit]);
    }
}

static void start_over(void) {
    if (session)
        session_close(session);
    weight_unload_all(&core);
    settle();
    core.last_id = 0;
    require(session_open(&core, 1, 1, &session, &refusal), &refusal);
    session->send = take_reply;
    session->connection = session;
    samples_of_setup(serve_sample);
}

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature.
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    static struct config config;
    static struct backend watched;
    struct device_list devices;
    char *memory;
    require(config_load(NULL, &config, &refusal), &refusal);
    require(backend_open("cpu", false, &devices, &refusal), &refusal);
    require(memfd_allocate(SAMPLE_MEMORY_BYTES, &memfd, &memory, &refusal), &refusal);
    memcpy(memory, sample_indices, sizeof sample_indices);
    require(memfd_copy(sample_indices, sizeof sample_indices, &sealed_memfd, &refusal), &refusal);
    config.rights[QUOTA_WEIGHT_MEMORY] = config.rights[QUOTA_HOST_MEMORY] = 1 << 20;
    cpu = devices.devices[0]->backend;
    watched = *cpu;
    watched.import_host = import_to_heap;
    watched.launch = launch_if_quick;
    devices.devices[0]->backend = &watched;
    require(
        core_start(&core, uv_default_loop(), &config, &devices, (struct core_events){0}, &refusal),
        &refusal);

    for (const struct op *const *op = ops; *op; op++)
        require_a_sample_of_each_argument((*op)->signature);
    corpus = (*argv)[*argc - 1];
    start_over();
    samples_of_use(serve_sample);
    corpus = NULL;
    start_over();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!serve(bytes, size))
        start_over();
    return 0;
}
