#include "client/lib/cuda/stream.h"

#include "base/macros.h"

enum { CU_HOST_PORTABLE = 1, CU_HOST_MAPPED = 2, CU_CAPTURE_ACTIVE = 1, CU_OBJECT_NO_SYNC = 1 };
enum { CU_WRITE_32 = 2, CU_WAIT_64 = 4, CU_WAIT_AND = 2 };

bool stream_describe(struct stream *stream, struct error *error) {
    int status;
    void *graph = NULL;
    if (!driver_check(
            cu.cuStreamGetCaptureInfo_v2(stream->handle, &status, &stream->id, &graph, NULL, NULL),
            "inspect the stream", error))
        return false;
    stream->graph = status == CU_CAPTURE_ACTIVE ? graph : NULL;
    return stream->graph || driver_check(cu.cuStreamGetId(stream->handle, &stream->id),
                                         "identify the stream", error);
}

bool stream_open(bsk_stream handle, const char *uuid, struct stream *stream, struct error *error) {
    void *context = NULL;
    int ordinal = 0;
    *stream = (struct stream){.handle = handle};
    if (!driver_load(error))
        return false;
    cu.cuCtxGetCurrent(&context);
    if ((!context && !driver_find_device(uuid, &ordinal, error)) ||
        !driver_enter(context, ordinal, &stream->guard, error))
        return false;
    if (stream_describe(stream, error))
        return true;
    stream_close(stream);
    return false;
}

void stream_close(struct stream *stream) {
    driver_leave(&stream->guard);
}

bool stream_pin(const struct stream *stream, struct doorbell_page *page, struct pinned_page *pinned,
                struct error *error) {
    if (!pinned->context &&
        !driver_check(
            cu.cuMemHostRegister_v2(page, sizeof *page, CU_HOST_PORTABLE | CU_HOST_MAPPED),
            "pin the doorbell page", error))
        return false;
    pinned->context = pinned->context ? pinned->context : stream->guard.context;
    return pinned->address ||
           driver_check(cu.cuMemHostGetDevicePointer_v2(&pinned->address, page, 0),
                        "map the doorbell page", error);
}

bool stream_ring(const struct stream *stream, const struct pinned_page *pinned, uint32_t index,
                 struct error *error) {
    uint64_t doorbell = pinned->address + offsetof(struct doorbell_page, doorbells) +
                        index * sizeof(struct doorbell);
    struct cu_memory_operation operations[] = {
        {CU_WRITE_32, doorbell, DOORBELL_RUNG}, /* whose barrier publishes the stream's results */
        {CU_WAIT_64, doorbell, UINT64_C(1) << 32 | DOORBELL_OUTCOMES, CU_WAIT_AND},
    };
    return driver_check(
        cu.cuStreamBatchMemOp_v2(stream->handle, COUNT_OF(operations), operations, 0),
        "put the doorbell on the stream", error);
}

/* On a thread of CUDA's. */
static void clear_flag(void *flag) {
    *(atomic_bool *)flag = false;
}

bool stream_watch_graph(const struct stream *stream, atomic_bool *flag, struct error *error) {
    void *object;
    int result = cu.cuUserObjectCreate(&object, (void *)flag, clear_flag, 1, CU_OBJECT_NO_SYNC);
    if (result) {
        *flag = false;
    } else {
        result = cu.cuGraphRetainUserObject(stream->graph, object, 1, 0);
        cu.cuUserObjectRelease(object, 1);
    }
    return driver_check(result, "attach the doorbell to the graph", error);
}

void pinned_wait_for_streams(const struct pinned_page *pinned) {
    struct context_guard guard;
    struct error ignored;
    if (pinned->context && driver_enter(pinned->context, 0, &guard, &ignored)) {
        cu.cuCtxSynchronize();
        driver_leave(&guard);
    }
}

void pinned_release(const struct pinned_page *pinned, struct doorbell_page *page) {
    struct context_guard guard;
    struct error ignored;
    if (pinned->context && driver_enter(pinned->context, 0, &guard, &ignored)) {
        cu.cuMemHostUnregister(page);
        driver_leave(&guard);
    }
}
