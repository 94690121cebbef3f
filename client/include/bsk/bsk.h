/*
 * libbsk: runs jobs on the GPUs that a bskd daemon owns.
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

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ------------------------------------------------------------------------------ */

#define BSK_STATUS_LIST(X)                                                                         \
    X(BSK_OK, 0, "success")                                                                        \
    X(BSK_TIMEOUT, 1, "timed out")                                                                 \
    X(BSK_INVALID, 2, "invalid argument")                                                          \
    X(BSK_UNSUPPORTED, 3, "not supported")                                                         \
    X(BSK_NOT_FOUND, 4, "not found")                                                               \
    X(BSK_DENIED, 5, "permission denied")                                                          \
    X(BSK_LIMIT, 6, "limit reached")                                                               \
    X(BSK_NO_MEMORY, 7, "out of memory")                                                           \
    X(BSK_WRONG_DEVICE, 8, "memory is on another device")                                          \
    X(BSK_UNAVAILABLE, 9, "daemon unavailable")                                                    \
    X(BSK_DEVICE_LOST, 10, "device lost")                                                          \
    X(BSK_PROTOCOL, 11, "protocol error")                                                          \
    X(BSK_SYSTEM, 12, "system error")                                                              \
    X(BSK_IN_USE, 13, "in use")

#define BSK_STATUS_ENUMERATOR(name, value, text) name = (value),
typedef enum bsk_status { BSK_STATUS_LIST(BSK_STATUS_ENUMERATOR) } bsk_status;
#undef BSK_STATUS_ENUMERATOR

const char *bsk_status_text(bsk_status status);

/* The cause of this thread's latest failure, valid until its next call into libbsk. */
const char *bsk_last_error(void);

/* ---- Connections ------------------------------------------------------------------------- */

typedef struct bsk_client bsk_client;

typedef enum bsk_priority {
    BSK_PRIORITY_DEFAULT = 0, /* normal, or low for a user who may have no more */
    BSK_PRIORITY_LOW = 1,
    BSK_PRIORITY_NORMAL = 2,
    BSK_PRIORITY_HIGH = 3
} bsk_priority;

typedef struct bsk_connect_options {
    size_t size;
    const char *socket; /* NULL: $BSK_SOCKET, else /run/bsk/bsk.sock */
    const char *device; /* a UUID. NULL: this thread's CUDA device, else the daemon's first */
    const char *name;   /* shown by `bskctl clients`. NULL: none */
    bsk_priority priority;
    uint32_t share; /* of the device's time, against the other clients of its priority. 0: 1 */
} bsk_connect_options;

typedef enum bsk_memory {
    BSK_MEMORY_HOST = 1,  /* needs no CUDA context; a GPU reaches it over the bus */
    BSK_MEMORY_DEVICE = 2 /* on the connection's GPU */
} bsk_memory;

typedef struct bsk_info {
    size_t size;
    uint64_t instance;    /* differs for each start of the daemon */
    char version[32];     /* the daemon's */
    char device[48];      /* the UUID of the connection's device */
    char device_name[96]; /* "NVIDIA H200", or "cpu" */
    bsk_memory memory;    /* the kind that this device reads fastest */
    uint32_t max_jobs;    /* in one submission */
    uint32_t graph_nodes; /* the places in live CUDA graphs where this connection runs jobs */
} bsk_info;

/* `options` may be NULL. A connection does not survive fork(): the child makes its own. */
bsk_status bsk_connect(const bsk_connect_options *options, bsk_client **client);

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

/* ---- Tensors ----------------------------------------------------------------------------- */

typedef enum bsk_dtype {
    BSK_NO_DTYPE = 0,
    BSK_F16 = 1,
    BSK_BF16 = 2,
    BSK_F32 = 3,
    BSK_I32 = 4,
    BSK_I64 = 5,
    BSK_U8 = 6,
    BSK_E4M3 = 7, /* FP8 with no infinities, as PyTorch's float8_e4m3fn */
    BSK_I8 = 8,
    BSK_NVFP4 = 9 /* of weights only */
} bsk_dtype;

#define BSK_MAX_RANK 4

/* A view of memory. Strides count elements and are not negative. All zeros means "no tensor". */
typedef struct bsk_tensor {
    void *data;
    bsk_dtype dtype;
    int32_t rank;
    int64_t shape[BSK_MAX_RANK];
    int64_t stride[BSK_MAX_RANK];
} bsk_tensor;

/* A contiguous, row-major tensor. */
static inline bsk_tensor bsk_array(const void *data, bsk_dtype dtype, int32_t rank,
                                   const int64_t *shape) {
    bsk_tensor tensor;
    uint64_t stride = 1;
    memset(&tensor, 0, sizeof tensor);
    tensor.data = (void *)data;
    tensor.dtype = dtype;
    tensor.rank = rank;
    for (int32_t i = rank - 1; i >= 0 && i < BSK_MAX_RANK; i--) {
        tensor.shape[i] = shape[i];
        tensor.stride[i] = (int64_t)stride;
        stride *= (uint64_t)shape[i];
    }
    return tensor;
}

static inline bsk_tensor bsk_vector(const void *data, bsk_dtype dtype, int64_t length) {
    return bsk_array(data, dtype, 1, &length);
}

static inline bsk_tensor bsk_matrix(const void *data, bsk_dtype dtype, int64_t rows, int64_t cols) {
    const int64_t shape[] = {rows, cols};
    return bsk_array(data, dtype, 2, shape);
}

/* The same memory with axes `a` and `b` exchanged. */
static inline bsk_tensor bsk_transpose(bsk_tensor tensor, int a, int b) {
    bsk_tensor swapped = tensor;
    swapped.shape[a] = tensor.shape[b];
    swapped.shape[b] = tensor.shape[a];
    swapped.stride[a] = tensor.stride[b];
    swapped.stride[b] = tensor.stride[a];
    return swapped;
}

/* ---- Weights: matrices that the daemon copies, checks and packs --------------------------- */

typedef struct bsk_weight {
    uint64_t id;
} bsk_weight;

typedef enum bsk_structure { BSK_DENSE = 1, BSK_BSR = 2 } bsk_structure;

#define BSK_WEIGHT_SHARED 1U        /* other users may open it by name */
#define BSK_WEIGHT_STAYS_SPARSE 2U  /* even if a dense form is faster with many tokens */
#define BSK_WEIGHT_2_4 4U           /* each four columns of a row hold at most two non-zeros */
#define BSK_WEIGHT_PRUNE 8U         /* make it 2:4, by keeping the two largest of each four */
#define BSK_WEIGHT_BLOCK_SCALED 16U /* only in a bsk_weight_info: its x_scales may have groups */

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

    /* If not the values' own: E4M3, I8 or NVFP4 quantises 16-bit values; NVFP4 takes U8 codes. */
    bsk_dtype dtype;
    bsk_tensor scales;       /* of values that are quantised already. F32: [batch,] rows or 1, 1 */
    bsk_tensor block_scales; /* likewise. For E4M3, an F32 for each 128x128; for NVFP4, an E4M3 for
                                each 1x16 */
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
} bsk_weight_info;

bsk_status bsk_weight_create(bsk_client *client, const bsk_weight_spec *spec, bsk_weight *weight);

/*
 * One weight with the rows of several, such as q, k and v. Each is one dense matrix. They have the
 * same columns, types and flags, but scales of their own. The first gives the name.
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

/* ---- Models: sets of named weights that change all at once -------------------------------- */

/* A handle on a set of weights. The weight of layer L in model M is named "M/L". */
typedef struct bsk_model {
    uint64_t id;
} bsk_model;

/* An empty model, which nobody sees until it is published. `flags` may be BSK_WEIGHT_SHARED. */
bsk_status bsk_model_create(bsk_client *client, const char *name, uint32_t flags, bsk_model *model);

/*
 * The weight has no name yet, or has the one that it would get here. The layer "" gets the model's
 * own name. The model holds the weight, so you may close `weight` afterwards.
 */
bsk_status bsk_model_add_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight weight);

/*
 * Names its weights, and removes every other weight of the earlier model of that name. Nobody sees
 * a mixture of the two, and a failure changes nothing.
 */
bsk_status bsk_model_publish(bsk_client *client, bsk_model model);

/* Takes the weights named `name` and "name/..." as they are now, whatever happens to them later. */
bsk_status bsk_model_open(bsk_client *client, const char *name, bsk_model *model);

/* A new handle on one layer's weight. It outlives the model's handle. */
bsk_status bsk_model_get_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight *weight);

bsk_status bsk_model_close(bsk_client *client, bsk_model model);

/* Removes `name` and every "name/..." at once, apart from those that the caller may not unload. */
bsk_status bsk_model_unload(bsk_client *client, const char *name);

/* ---- Jobs -------------------------------------------------------------------------------- */

typedef enum bsk_op {
    BSK_OP_GEMM = 1,
    BSK_OP_MLA_APPEND = 2,
    BSK_OP_MLA_DECODE = 3,
    BSK_OP_MLA_STEP = 4,
    BSK_OP_QUANTISE = 5,
    BSK_OP_RMS_NORM = 6,
    BSK_OP_GATED_GEMM = 7
} bsk_op;

/* The first member of every job. */
typedef struct bsk_job {
    uint32_t size; /* of the whole job */
    bsk_op op;
} bsk_job;

typedef enum bsk_activation {
    BSK_IDENTITY = 0,
    BSK_RELU = 1,
    BSK_GELU_TANH = 2,
    BSK_SILU = 3
} bsk_activation;

/*
 * Marks the first GEMM of a decoding step. Clients whose steps start on the same weight form a
 * cohort, which the daemon keeps in step so that their jobs share launches.
 */
#define BSK_GEMM_STARTS_STEP 1U

/*
 * y = activation(alpha * x * transpose(W) + bias + beta * y), summed in FP32.
 * For C = A * B with weight A, pass the transposes of B and C as x and y.
 */
typedef struct bsk_gemm {
    bsk_job job;
    bsk_weight weight; /* W, unless it is... */
    bsk_tensor w;      /* ...dense in the client's memory: [batch,] features, depth */
    bsk_tensor x;      /* [batch,] tokens, depth. In W's type, or for NVFP4 in F16 or BF16 */
    bsk_tensor y;      /* [batch,] tokens, features. F16, BF16 or F32. Not read if beta is 0 */
    bsk_tensor bias;   /* [batch,] features, or none. F16, BF16 or F32 */
    float alpha, beta;
    bsk_activation activation;
    uint32_t flags;
    bsk_tensor x_scales; /* of an 8-bit x, or none. F32: [batch,] tokens or 1, groups of 128 or 1 */
} bsk_gemm;

static inline bsk_gemm bsk_gemm_job(bsk_weight weight, bsk_tensor x, bsk_tensor y) {
    bsk_gemm gemm;
    memset(&gemm, 0, sizeof gemm);
    gemm.job.size = sizeof gemm;
    gemm.job.op = BSK_OP_GEMM;
    gemm.weight = weight;
    gemm.x = x;
    gemm.y = y;
    gemm.alpha = 1;
    return gemm;
}

/*
 * y = activation(gate) * up, where a GEMM's features are the gate's and then as many of up's. It
 * counts as two of a submission's jobs.
 */
typedef struct bsk_gated_gemm {
    bsk_job job;
    const bsk_gemm *gemm; /* with no batch. Its y is room to work in; F32 saves a rounding */
    bsk_tensor y;         /* tokens, half of the features. F16, BF16 or F32 */
    bsk_activation activation;
    uint32_t flags; /* none yet */
} bsk_gated_gemm;

/* SwiGLU. */
static inline bsk_gated_gemm bsk_gated_gemm_job(const bsk_gemm *gemm, bsk_tensor y) {
    bsk_gated_gemm gated;
    memset(&gated, 0, sizeof gated);
    gated.job.size = sizeof gated;
    gated.job.op = BSK_OP_GATED_GEMM;
    gated.gemm = gemm;
    gated.y = y;
    gated.activation = BSK_SILU;
    return gated;
}

/* y = x / sqrt(mean(x * x) + epsilon) * gain, for each token. Each is F16, BF16 or F32. */
typedef struct bsk_rms_norm {
    bsk_job job;
    bsk_tensor x, y; /* tokens, width */
    bsk_tensor gain; /* width, or none */
    float epsilon;
    uint32_t flags; /* none yet */
} bsk_rms_norm;

static inline bsk_rms_norm bsk_rms_norm_job(bsk_tensor x, bsk_tensor gain, float epsilon,
                                            bsk_tensor y) {
    bsk_rms_norm norm;
    memset(&norm, 0, sizeof norm);
    norm.job.size = sizeof norm;
    norm.job.op = BSK_OP_RMS_NORM;
    norm.x = x;
    norm.y = y;
    norm.gain = gain;
    norm.epsilon = epsilon;
    return norm;
}

/* The scales are an input, and may be one for all tokens. */
#define BSK_QUANTISE_GIVEN_SCALES 1U

/* Makes a GEMM's 8-bit x and x_scales: q = x / scale, with the least scale that fits x into q. */
typedef struct bsk_quantise {
    bsk_job job;
    bsk_tensor x;      /* [batch,] tokens, depth. F16, BF16 or F32 */
    bsk_tensor q;      /* the same shape. E4M3 or I8 */
    bsk_tensor scales; /* [batch,] tokens, groups of 128 or 1. F32 */
    uint32_t flags;
} bsk_quantise;

static inline bsk_quantise bsk_quantise_job(bsk_tensor x, bsk_tensor q, bsk_tensor scales) {
    bsk_quantise quantise;
    memset(&quantise, 0, sizeof quantise);
    quantise.job.size = sizeof quantise;
    quantise.job.op = BSK_OP_QUANTISE;
    quantise.x = x;
    quantise.q = q;
    quantise.scales = scales;
    return quantise;
}

/*
 * Multi-head latent attention. A vector of 576 channels is 512 latent ones, then 64 for RoPE: give
 * it whole, or give the 512 and put the 64 in the tensor named `..._rope`.
 *
 * A cache is [pages, page size, channels]: 576 in the queries' type, or in U8 a whole token of FP8
 * (656 bytes) or NVFP4 (352). Its page size is 1 or a multiple of 16.
 */

/* Writes new tokens into the cache, quantising them if it is quantised. */
typedef struct bsk_mla_append {
    bsk_job job;
    bsk_tensor kv, kv_rope; /* [batch,] tokens, channels. F16 or BF16 */
    bsk_tensor slots; /* [batch,] tokens. I32 or I64: page * page size + place, or -1 to skip */
    bsk_tensor cache, cache_rope;
} bsk_mla_append;

/* The query tokens are the last of each sequence, and see no later one. */
#define BSK_MLA_CAUSAL 1U

typedef struct bsk_mla_decode {
    bsk_job job;
    bsk_tensor q, q_rope; /* batch, 1 to 8 tokens, 1 to 128 heads, channels. F16 or BF16 */
    bsk_tensor cache, cache_rope;
    bsk_tensor page_table; /* batch, pages. I32 */
    bsk_tensor lengths;    /* batch. I32, counting the query tokens */
    bsk_tensor out;        /* batch, tokens, heads, 512, in q's type */
    bsk_tensor lse;        /* batch, heads, tokens, or none. F32, a natural logarithm */
    float scale;           /* of the logits: the model's own, which is seldom 576^-0.5 */
    uint32_t flags;
} bsk_mla_decode;

static inline bsk_mla_append bsk_mla_append_job(bsk_tensor kv, bsk_tensor slots, bsk_tensor cache) {
    bsk_mla_append append;
    memset(&append, 0, sizeof append);
    append.job.size = sizeof append;
    append.job.op = BSK_OP_MLA_APPEND;
    append.kv = kv;
    append.slots = slots;
    append.cache = cache;
    return append;
}

static inline bsk_mla_decode bsk_mla_decode_job(bsk_tensor q, bsk_tensor cache,
                                                bsk_tensor page_table, bsk_tensor lengths,
                                                float scale, bsk_tensor out) {
    bsk_mla_decode decode;
    memset(&decode, 0, sizeof decode);
    decode.job.size = sizeof decode;
    decode.job.op = BSK_OP_MLA_DECODE;
    decode.q = q;
    decode.cache = cache;
    decode.page_table = page_table;
    decode.lengths = lengths;
    decode.out = out;
    decode.scale = scale;
    decode.flags = BSK_MLA_CAUSAL;
    return decode;
}

/*
 * A layer's whole step: the append, each head's query times W_UK, the decode, and each head's
 * result times W_UV. It counts as four of a submission's jobs.
 */
typedef struct bsk_mla_step {
    bsk_job job;
    const bsk_mla_append *append; /* or NULL */
    const bsk_mla_decode *decode; /* with q_rope. Its q and out are room for the step to work in */
    bsk_weight w_uk, w_uv;        /* heads, 512, q's width; and heads, y's width, 512 */
    bsk_tensor q, y;              /* batch, tokens, heads, width: before W_UK, and after W_UV */
} bsk_mla_step;

static inline bsk_mla_step bsk_mla_step_job(const bsk_mla_append *append, bsk_tensor q,
                                            bsk_weight w_uk, const bsk_mla_decode *decode,
                                            bsk_weight w_uv, bsk_tensor y) {
    bsk_mla_step step;
    memset(&step, 0, sizeof step);
    step.job.size = sizeof step;
    step.job.op = BSK_OP_MLA_STEP;
    step.append = append;
    step.decode = decode;
    step.w_uk = w_uk;
    step.w_uv = w_uv;
    step.q = q;
    step.y = y;
    return step;
}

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
 * stream. Only a plan can be captured in a graph. If a job fails, the stream goes on.
 */
bsk_status bsk_plan_enqueue(bsk_client *client, bsk_plan plan, bsk_stream stream);
bsk_status bsk_enqueue(bsk_client *client, const bsk_job *const *jobs, size_t count,
                       bsk_stream stream);

/*
 * Reports the first job on a stream to have failed since the last call, or that the daemon has
 * gone. Call it after waiting for a step, before trusting its results. Once the connection has
 * used a doorbell, success costs no system call.
 */
bsk_status bsk_check(bsk_client *client);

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

/* Has the daemon let go of registered memory that has been freed since. Call it now and then. */
bsk_status bsk_trim(bsk_client *client);

#ifdef __cplusplus
}
#endif

#endif
