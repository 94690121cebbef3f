/*
 * What libbsk calls in the kernels' library, which it loads for direct mode. The two come from one
 * build. With a GPU, the device's context is current for each call, in relaxed capture mode.
 */
#pragma once

#include "base/error.h"

#include <bsk/jobs.h>

#define DIRECT_LIBRARY_FILE "libbsk-kernels.so." BSK_VERSION
#define DIRECT_LIBRARY_SYMBOL "bsk_direct_library"

enum { DIRECT_MOST_JOBS = 4096 }; /* in one call */

/* One connection's mapped weights, and what it needs to run jobs. Any thread may use it. */
struct direct_device;

/* What the daemon says of a weight that may be mapped. */
struct weight_export {
    uint64_t handle, model; /* the second is the model's handle that it came from, or 0 */
    uint64_t allocation, allocation_bytes, offset;
    const void *description;
    size_t description_bytes;
    char *const *choices; /* of kernels, for each class of tuning */
    size_t choice_count;
};

/* A weight that is to be mapped where another is. */
struct weight_move {
    uint64_t from; /* a handle */
    struct weight_export to;
};

/* Gets the descriptor of a weight's allocation from the daemon, for the caller to close. */
struct allocation_source {
    bool (*open)(struct allocation_source *source, uint64_t handle, int *fd, struct error *error);
};

struct direct_stream {
    struct CUstream_st *handle;
    uint64_t id; /* the stream's, or if it is capturing the capture's */
    void *graph; /* NULL unless it is capturing */

    /* Clears `flag` once the graph and all that was made from it have gone; at once if it fails. */
    bool (*watch_graph)(const struct direct_stream *stream, _Atomic bool *flag,
                        struct error *error);
};

struct direct_library {
    uint32_t layout; /* LAYOUT_VERSION */

    /* `kernels` is as the daemon names them: "hopper", "portable" or "cpu". */
    bool (*open)(const char *kernels, struct direct_device **device, struct error *error);

    /* Unmaps every weight. If a graph still needs the device, it returns false: try again later. */
    bool (*close)(struct direct_device *device);

    /* `fd` is the allocation's, and stays the caller's. */
    bool (*map)(struct direct_device *device, const struct weight_export *export, int fd,
                struct error *error);

    /* As bsk_weight_remap(). It uses `source` only once it has checked every move. */
    bool (*remap)(struct direct_device *device, const struct weight_move *moves, size_t count,
                  struct allocation_source *source, struct error *error);

    /* Later jobs cannot name it, and trim() will unmap it. False if it is not mapped. */
    bool (*retire)(struct direct_device *device, uint64_t handle);

    /*
     * Frees the scratch memory that is no longer needed. Then, if no graph needs some retired
     * weight, waits for the jobs on streams, unmaps that weight and returns its handle. Otherwise
     * 0.
     */
    uint64_t (*trim)(struct direct_device *device);

    /* True if the jobs name some weight, and only mapped ones. */
    bool (*has_weights_for)(struct direct_device *device, const bsk_job *const *jobs, size_t count);

    /* Checks all of the jobs, and then launches them. */
    bool (*enqueue)(struct direct_device *device, const bsk_job *const *jobs, size_t count,
                    const struct direct_stream *stream, struct error *error);

    /* Fails if a kernel has met a bad index since the last call. */
    bool (*check)(struct direct_device *device, struct error *error);
};
