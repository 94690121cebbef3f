/*
 * libbsk: runs jobs on the GPUs that a bskd daemon owns. Include this header alone: it brings in
 * types.h, with statuses and tensors, and jobs.h, with a struct for each operation.
 *
 * Every function may be called from any thread, except that nothing else may use a client while
 * bsk_disconnect() does. Outputs come last and are set only on success. After a failure,
 * bsk_last_error() says what was wrong.
 *
 * A struct that starts with `size` may grow in later releases. Set `size` to its sizeof and zero
 * the fields you do not use; the inline functions here do both.
 */
#ifndef BSK_BSK_H
#define BSK_BSK_H

#include <bsk/jobs.h>
#include <bsk/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ------------------------------------------------------------------------------ */

const char *bsk_status_text(bsk_status status);

/* The cause of this thread's latest failure, valid until its next call into libbsk. */
const char *bsk_last_error(void);

/* ---- Connections ------------------------------------------------------------------------- */

typedef struct bsk_client bsk_client;

typedef struct bsk_connect_options {
    size_t size;
    const char *socket;    /* NULL: $BSK_SOCKET, else /run/bsk/bsk.sock */
    const char *device;    /* a UUID. NULL: this thread's CUDA device, else the daemon's first */
    const char *name;      /* shown by `bskctl clients`. NULL: none */
    bsk_priority priority; /* BSK_PRIORITY_DEFAULT: $BSK_PRIORITY, if that is set */
    uint32_t share; /* of the device's time, against the other clients of its priority. 0: 1 */
} bsk_connect_options;

typedef enum bsk_memory {
    BSK_MEMORY_HOST = 1,  /* needs no CUDA context; a GPU reaches it over the bus */
    BSK_MEMORY_DEVICE = 2 /* on the connection's GPU */
} bsk_memory;

typedef struct bsk_info {
    size_t size;
    uint64_t instance;      /* differs for each start of the daemon */
    char version[32];       /* the daemon's */
    char device[48];        /* the UUID of the connection's device */
    char device_name[96];   /* "NVIDIA H200", or "cpu" */
    bsk_memory memory;      /* the kind that this device reads fastest */
    uint32_t max_jobs;      /* in one submission */
    uint32_t graph_nodes;   /* the places in live CUDA graphs with jobs for the daemon */
    bsk_priority priority;  /* that the connection asked for, or BSK_PRIORITY_DEFAULT */
    uint32_t mps;           /* 1 if the daemon runs under MPS, which makes a hand-off far cheaper */
    uint32_t keeps_weights; /* 1 if the daemon's named weights outlive it */
} bsk_info;

/* `options` may be NULL. A connection does not survive fork(): the child makes its own. */
bsk_status bsk_connect(const bsk_connect_options *options, bsk_client **client);

/*
 * After BSK_UNAVAILABLE or BSK_DEVICE_LOST: connects to the next daemon, trying for `timeout_ms`,
 * or for ever if that is negative. Even with 0 it waits up to 10 s for a daemon that is stopping,
 * and as long for one that is starting. If the connection is still open, it returns at once.
 *
 * The client keeps its memory, its plans, and its handles on the weights and models that the daemon
 * has kept. Any other handle, and any plan that needs one, fails with BSK_RESTARTED from then on.
 * So does a ticket that was cut off. Mapped weights go on working in any case.
 *
 * It waits for the streams that have had served jobs, so do not call it while one is capturing.
 */
bsk_status bsk_reconnect(bsk_client *client, int timeout_ms);

/* Waits for the client's jobs, then releases all it holds, bsk_alloc()'s memory too. */
void bsk_disconnect(bsk_client *client);

bsk_status bsk_get_info(bsk_client *client, bsk_info *info);

/* ---- Memory: a job's operands lie in memory from bsk_alloc() or bsk_register() ------------ */

/* Host memory stays shared with a forked child. */
bsk_status bsk_alloc(bsk_client *client, bsk_memory kind, size_t bytes, void **pointer);

/* Waits for the jobs that use the memory, as does the last bsk_unregister(). BSK_IN_USE if a plan
 * does. */
bsk_status bsk_free(bsk_client *client, void *pointer);

/* Shares the whole CUDA allocation that `pointer` points into. Calls on one allocation nest. */
bsk_status bsk_register(bsk_client *client, const void *pointer);
bsk_status bsk_unregister(bsk_client *client, const void *pointer);

/* The same for each allocation under these bytes. Memory from cuMemMap() may be made of many. */
bsk_status bsk_register_range(bsk_client *client, const void *pointer, size_t bytes);
bsk_status bsk_unregister_range(bsk_client *client, const void *pointer, size_t bytes);

/* ---- Weights: matrices that the daemon copies, checks and packs --------------------------- */

#define BSK_WEIGHT_SHARED 1U        /* other users may open it by name */
#define BSK_WEIGHT_STAYS_SPARSE 2U  /* even if a dense form is faster with many tokens */
#define BSK_WEIGHT_2_4 4U           /* each four columns of a row hold at most two non-zeros */
#define BSK_WEIGHT_PRUNE 8U         /* make it 2:4, by keeping the two largest of each four */
#define BSK_WEIGHT_BLOCK_SCALED 16U /* only in a bsk_weight_info: its x_scales may have groups */
#define BSK_WEIGHT_TRUSTS_USERS 32U /* shared, and other users may map it, so could change it */
#define BSK_WEIGHT_ZERO_POINTS 64U  /* quantise it with a zero point for each group */
#define BSK_WEIGHT_STORE_SPARSE                                                                    \
    128U                            /* as STAYS_SPARSE; and of dense values, store only non-zeros */
#define BSK_WEIGHT_STORE_DENSE 256U /* store every element, however few of them are given */

/* A handle on one version of a model. The weight of layer L in model M is named "M/L". */
typedef struct bsk_model {
    uint64_t id;
} bsk_model;

/* Its tensors may lie in any host or device memory, registered or not. */
typedef struct bsk_weight_spec {
    size_t size;
    const char *name; /* with a name, the weight outlives this client and replaces its namesake */
    uint32_t flags;
    bsk_structure structure;
    bsk_tensor values; /* dense: [batch,] rows, cols. BSR: blocks[, block rows, block cols] */
    int64_t batch, rows, cols; /* BSR only */
    bsk_tensor row_offsets;    /* BSR only: one for each block row of each matrix, and the end */
    bsk_tensor columns;        /* BSR only: each block's column. Any order; repeats add up */

    /* If not the values' own: the format that 16-bit values are quantised to, or codes are in. */
    bsk_dtype dtype;
    bsk_tensor scales;       /* of values that are quantised already. F32: [batch,] rows or 1, 1 */
    bsk_tensor block_scales; /* likewise. For E4M3, an F32 for each 128x128; for NVFP4, an E4M3 for
                                each 1x16; else one for each group: [batch,] rows, groups */

    /* The unpublished model that it is for, or zeros. A model's weights share allocations. */
    bsk_model model;

    int64_t group_size;     /* the columns that share a scale, or BSK_WHOLE_ROW. 0: the default */
    bsk_tensor zero_points; /* of U8 codes for INT4 or I8_A16. U8: [batch,] rows, groups */

    /* With `model`, or NULL: the layer that it will be added as. bsk_weight_remap() needs this. */
    const char *layer;
} bsk_weight_spec;

static inline bsk_weight_spec bsk_dense_spec(bsk_tensor values) {
    bsk_weight_spec spec;
    memset(&spec, 0, sizeof spec);
    spec.size = sizeof spec;
    spec.structure = BSK_DENSE;
    spec.values = values;
    return spec;
}

static inline bsk_weight_spec bsk_bsr_spec(int64_t rows, int64_t cols, bsk_tensor row_offsets,
                                           bsk_tensor columns, bsk_tensor values) {
    bsk_weight_spec spec = bsk_dense_spec(values);
    spec.structure = BSK_BSR;
    spec.batch = 1;
    spec.rows = rows;
    spec.cols = cols;
    spec.row_offsets = row_offsets;
    spec.columns = columns;
    return spec;
}

typedef struct bsk_weight_info {
    size_t size;
    bsk_structure structure;
    bsk_dtype dtype;
    int64_t batch, rows, cols;
    uint64_t bytes; /* on the device */
    uint32_t owner; /* a user id */
    uint32_t flags;
    int64_t group_size; /* 0 if its format has no groups */
} bsk_weight_info;

bsk_status bsk_weight_create(bsk_client *client, const bsk_weight_spec *spec, bsk_weight *weight);

/*
 * One weight with the rows of several, such as q, k and v. Each is one dense matrix. They have the
 * same columns, types and flags, but scales of their own. The first gives the name, model and
 * layer.
 */
bsk_status bsk_weight_concatenate(bsk_client *client, const bsk_weight_spec *const *specs,
                                  size_t count, bsk_weight *weight);

/* Names a weight that has no name, as its spec could have. `flags` may be BSK_WEIGHT_SHARED. */
bsk_status bsk_weight_publish(bsk_client *client, bsk_weight weight, const char *name,
                              uint32_t flags);

/* A handle keeps the version it opened, whatever happens to the name later. */
bsk_status bsk_weight_open(bsk_client *client, const char *name, bsk_weight *weight);
bsk_status bsk_weight_get_info(bsk_client *client, bsk_weight weight, bsk_weight_info *info);
bsk_status bsk_weight_close(bsk_client *client, bsk_weight weight);

/* Removes the name. The memory goes with the last handle. */
bsk_status bsk_weight_unload(bsk_client *client, const char *name);

/* ---- Models: sets of named weights and of files, which change all at once ----------------- */

#define BSK_MODEL_EXCLUSIVE 0x10000U /* a lock, so that processes that start together load once */

/*
 * A draft: an empty model, which nobody sees until it is published. `flags` may have
 * BSK_WEIGHT_SHARED, and BSK_WEIGHT_TRUSTS_USERS, which then holds for each weight whose spec names
 * the model. With BSK_MODEL_EXCLUSIVE it returns BSK_IN_USE while this user has another exclusive
 * draft of that name on the device. A draft ends when it is published or closed, or its client
 * ends.
 */
bsk_status bsk_model_create(bsk_client *client, const char *name, uint32_t flags, bsk_model *model);

/*
 * The weight has no name yet, or has the one that it would get here. The layer "" gets the model's
 * own name. The model holds the weight, so you may close `weight` afterwards.
 */
bsk_status bsk_model_add_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight weight);

/* Copies bytes that the daemon keeps and never reads. At most 64 files, of 16 GiB each. */
bsk_status bsk_model_add_file(bsk_client *client, bsk_model model, const char *name,
                              const void *data, size_t bytes);

/*
 * Makes the draft the current version: names its weights, and removes every other weight of the
 * earlier one. Nobody sees a mixture of the two, and a failure changes nothing.
 */
bsk_status bsk_model_publish(bsk_client *client, bsk_model model);

/*
 * Takes the current version, and keeps it whatever happens later. If there is none, it takes the
 * weights that are named `name` and "name/..." now, as version 0, with no files. A version stops
 * being current if one of its weights is replaced or unloaded by its own name.
 */
bsk_status bsk_model_open(bsk_client *client, const char *name, bsk_model *model);

/* The current version, or an old one that some handle still holds. Else BSK_NOT_FOUND. */
bsk_status bsk_model_open_version(bsk_client *client, const char *name, uint64_t version,
                                  bsk_model *model);

typedef struct bsk_model_info {
    size_t size;
    uint64_t version; /* from 1. 0 for a draft, and for weights that are no published model */
    uint32_t owner;   /* a user id. For version 0, the caller's */
    uint32_t flags;   /* BSK_WEIGHT_SHARED and BSK_WEIGHT_TRUSTS_USERS */
    uint64_t weights;
    uint64_t weight_bytes, file_bytes;
    uint64_t id; /* of this version alone. A restart that keeps the version keeps its id */
} bsk_model_info;

bsk_status bsk_model_get_info(bsk_client *client, bsk_model model, bsk_model_info *info);

/* A new handle on one layer's weight. It outlives the model's handle, and holds the version too. */
bsk_status bsk_model_get_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight *weight);

/* A sealed memfd, with an offset of its own, for the caller to close. Else BSK_NOT_FOUND. */
bsk_status bsk_model_open_file(bsk_client *client, bsk_model model, const char *name, int *fd);

bsk_status bsk_model_close(bsk_client *client, bsk_model model);

/* Removes `name` and every "name/..." at once, apart from those that the caller may not unload. */
bsk_status bsk_model_unload(bsk_client *client, const char *name);

/* ---- Submissions: jobs that run in order, with one completion ----------------------------- */

typedef struct bsk_ticket {
    uint64_t id;
} bsk_ticket;

typedef struct bsk_submit_options {
    size_t size;
    double *job_seconds; /* gets each job's time on the device when a wait reports success */
} bsk_submit_options;

#define BSK_FOREVER (-1)

/*
 * Returns at once. Inputs must be ready, so synchronise the streams that write them first.
 * Submissions are unordered among themselves. `options` may be NULL.
 */
bsk_status bsk_submit(bsk_client *client, const bsk_job *const *jobs, size_t count,
                      const bsk_submit_options *options, bsk_ticket *ticket);

/*
 * Returns the submission's outcome and retires its ticket. BSK_TIMEOUT does neither, and does not
 * cancel: the operands stay in use. A timeout of 0 polls.
 */
bsk_status bsk_wait(bsk_client *client, bsk_ticket ticket, int timeout_ms);

/* Finds a completed submission; bsk_wait() then returns its outcome at once. */
bsk_status bsk_wait_any(bsk_client *client, int timeout_ms, bsk_ticket *ticket);

/* For poll() or epoll: readable while bsk_wait_any() would not block. Do not read or close it. */
bsk_status bsk_completion_fd(bsk_client *client, int *fd);

/* Submits one job and waits for it. */
bsk_status bsk_run(bsk_client *client, const bsk_job *job);

/* ---- Plans and streams -------------------------------------------------------------------- */

/* Jobs that are checked once and run many times, on whatever their operands hold by then. */
typedef struct bsk_plan {
    uint64_t id;
} bsk_plan;

bsk_status bsk_plan_create(bsk_client *client, const bsk_job *const *jobs, size_t count,
                           bsk_plan *plan);

/* Returns at once. Runs that are on a stream still happen; a graph's later replays fail. */
bsk_status bsk_plan_destroy(bsk_client *client, bsk_plan plan);

/* Runs it and waits, as bsk_run() would but sooner. */
bsk_status bsk_plan_run(bsk_client *client, bsk_plan plan);

/* A cudaStream_t or CUstream. NULL is the legacy default stream. */
typedef struct CUstream_st *bsk_stream;

/*
 * These run jobs after the stream's earlier work and before its later work, and do not wait for the
 * stream. Only a plan, or direct jobs, can be captured in a graph. If a job fails, the stream goes
 * on.
 */
bsk_status bsk_plan_enqueue(bsk_client *client, bsk_plan plan, bsk_stream stream);
bsk_status bsk_enqueue(bsk_client *client, const bsk_job *const *jobs, size_t count,
                       bsk_stream stream);

/*
 * Reports the first job on a stream to have failed since the last call, or that the daemon has
 * gone. Call it after waiting for a step, before trusting its results. Once the connection has
 * used a doorbell, success costs no system call. A connection whose streams have had only direct
 * jobs does not need the daemon, so it is not told that the daemon has gone.
 *
 * After bsk_reconnect(), it fails with BSK_RESTARTED: once if jobs on a stream were cut off, and
 * for as long as a CUDA graph has served jobs from before.
 */
bsk_status bsk_check(bsk_client *client);

/* ---- Direct mode: jobs that run in this process, with no hand-off -------------------------- */

/*
 * Maps the weight into this process, read-only, until the handle is closed. From then on,
 * bsk_enqueue() and bsk_dispatch() treat jobs as bsk_enqueue_direct() does if all of the weights
 * that they name are mapped. Plans and submissions still run in the daemon.
 *
 * BSK_DENIED if this user may not map it. BSK_UNSUPPORTED if the kernels' library is missing, or
 * does not match the daemon.
 */
bsk_status bsk_weight_map(bsk_client *client, bsk_weight weight);

/*
 * Maps each of `weights` at the address of the mapped `old` weight in the same position, so that
 * captured graphs go on, and read and keep the new weights. The old handles stay open, but are no
 * longer mapped. It first waits for all of the process's work on the GPU. Meanwhile no thread may
 * capture a graph, or launch one that has these weights.
 *
 * A failure changes nothing. BSK_UNSUPPORTED means that it cannot be done in place, and that
 * bsk_weight_map() will do instead: a pair differs in shape, format, sparsity, placement, or tuning
 * that a graph has; or the list lacks a mapped weight that shares an allocation with an old one.
 * Weights that came from different model handles never share in that way.
 */
bsk_status bsk_weight_remap(bsk_client *client, const bsk_weight *old, const bsk_weight *weights,
                            size_t count);

/*
 * Launches jobs on the stream, which may be capturing, with no word to the daemon. Their weights,
 * if they have any, must be mapped. Their operands lie in any memory that the GPU can reach, and
 * need no registration. It first reports a direct job that has failed, as bsk_check() would.
 *
 * On a cpu device the stream is NULL, and the jobs have ended when this returns.
 */
bsk_status bsk_enqueue_direct(bsk_client *client, const bsk_job *const *jobs, size_t count,
                              bsk_stream stream);

/* ---- For bindings to other languages ------------------------------------------------------- */

typedef struct bsk_job_field {
    const char *name;
    uint32_t offset;
    char type; /* 'T' a bsk_tensor, 'W' a bsk_weight, 'P' a pointer to a job, 'f' a float, 'I' 32
                  bits */
} bsk_job_field;

/*
 * Describes the struct of an operation, named as its type is without "bsk_". `job` gets the
 * struct's first member. `fields` has room for `*count` of the others, and `*count` becomes their
 * number.
 */
bsk_status bsk_job_layout(const char *operation, bsk_job *job, bsk_job_field *fields,
                          size_t *count);

/* ---- For frameworks, whose allocators own the memory --------------------------------------- */

/*
 * Runs jobs on a stream, which may be capturing. It registers the device memory that they touch,
 * and keeps a plan for the next call with the same jobs. It first reports what bsk_check() would.
 */
bsk_status bsk_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                        bsk_stream stream);

/* The same with no stream: it waits for the jobs. */
bsk_status bsk_dispatch_and_wait(bsk_client *client, const bsk_job *const *jobs, size_t count);

/*
 * For a thread that must not wait for the daemon. The first is bsk_dispatch(), but does nothing and
 * returns BSK_TIMEOUT where that would wait. Another thread can then do the waiting in the second,
 * which runs no job.
 */
bsk_status bsk_try_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                            bsk_stream stream);
bsk_status bsk_prepare_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                                bsk_stream stream);

/*
 * Has the daemon let go of registered memory that has been freed since, and releases what graphs
 * that have gone were holding. Call it now and then.
 */
bsk_status bsk_trim(bsk_client *client);

#ifdef __cplusplus
}
#endif

#endif
