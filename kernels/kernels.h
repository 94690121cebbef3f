/*
 * The operations: their problems, their packed weights and their launches. Plain C.
 *
 * Callers check problems first; nothing here knows of sockets or clients. A GEMM is made of
 * parts, and any range of them can run on its own with the same results, bit for bit.
 */
#pragma once

#include "base/macros.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "base/tensor.h"

#include <bsk/jobs.h>

/* ---- Weights ----------------------------------------------------------------------------- */

/* What a weight's elements are, whichever of them it stores. */
struct format {
    bsk_dtype dtype;
    bool two_of_four;
    bool block_scaled; /* E4M3, with a scale for each square of SCALE_BLOCK */
};

enum {
    NVFP4_BLOCK = 16,             /* columns that share a scale */
    I8_MAX_DEPTH = (1 << 17) - 1, /* so that no sum overflows 32 bits */
};

static inline bool format_is_plain(struct format format) {
    return dtype_is_half(format.dtype) && !format.two_of_four;
}

/* Such a weight has no dense form, and each of its steps has all of its strips. */
static inline bool format_needs_tiles(struct format format) {
    return format.two_of_four || format.dtype == BSK_NVFP4;
}

/* A matrix as its creator gave it, in host memory. Shapes and extents are checked; indices not. */
struct weight_source {
    bsk_structure structure;
    int64_t batch, rows, cols;
    bsk_tensor values, row_offsets, columns;
    bsk_tensor scales, block_scales;
    struct format format; /* that it is to have */
    bool prune;
    bool stays_sparse; /* even if the dense form is faster */
};

static inline bool source_is_quantised_here(const struct weight_source *source) {
    return dtype_is_half(source->values.dtype) && !dtype_is_half(source->format.dtype);
}

/* How a weight is packed (packed/layout.h). */
struct form {
    const char *name;
    int32_t group_rows;
    int32_t strip_rows;
    bool dense;
};

/* How its groups of rows are cut into pieces, which fill a card even if there are few tokens. */
struct cut {
    int32_t pieces;
    int32_t split_groups, split_pieces; /* the groups that have several, and the pieces of those */
    int32_t ways;                       /* the pieces of each group, if all have as many. Else 0 */
};

struct packed_weight {
    bsk_structure structure; /* as it was given */
    struct format format;
    int64_t batch, rows, cols;
    struct form form;
    struct cut cut;
    int64_t steps, longest_group; /* steps in all, and in the fullest group */
    bool twins;                   /* each even group has the same columns as the next */
    int64_t given, stored;        /* elements, without and with the zeros that packing added */
    uint64_t bytes;
    uint64_t steps_at, scales_at; /* where its elements end, and its tables */
    char *data;
};

/* Receives a packed weight: first its size, then its bytes in order. */
struct weight_sink {
    bool (*reserve)(struct weight_sink *sink, uint64_t bytes, struct error *error);
    bool (*write)(struct weight_sink *sink, const void *bytes, size_t count, struct error *error);
};

/* Sets all of `packed` but `data`. */
bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error);

/* ---- Problems ---------------------------------------------------------------------------- */

/* A batch of strided matrices. Strides count elements; 0 repeats. */
struct matrix {
    char *data;
    bsk_dtype dtype;
    int64_t batch_stride, row_stride, col_stride;
};

HOST_DEVICE char *matrix_at(const struct matrix *matrix, int64_t batch, int64_t row, int64_t col) {
    return matrix->data +
           (batch * matrix->batch_stride + row * matrix->row_stride + col * matrix->col_stride) *
               dtype_size(matrix->dtype);
}

/* A tensor of up to three axes. Those of length 1 repeat. */
static inline struct matrix matrix_of(const bsk_tensor *tensor) {
    return (struct matrix){(char *)tensor->data, tensor->dtype, tensor_stride(tensor, 3),
                           tensor_stride(tensor, 2), tensor_stride(tensor, 1)};
}

/* A matrix is usually a run of contiguous lines: its rows, or if it is transposed its columns. */
HOST_DEVICE bool matrix_is_transposed(const struct matrix *matrix) {
    return matrix->col_stride != 1 && matrix->row_stride == 1;
}

HOST_DEVICE int64_t matrix_line_stride(const struct matrix *matrix) {
    return matrix_is_transposed(matrix) ? matrix->col_stride : matrix->row_stride;
}

/* True if its lines are contiguous, distinct and 16-byte aligned, as wide copies need. */
static inline bool matrix_is_aligned(const struct matrix *matrix) {
    int64_t line = matrix_line_stride(matrix);
    return (matrix->col_stride == 1 || matrix->row_stride == 1) &&
           (uintptr_t)matrix->data % 16 == 0 && line > 0 &&
           (line | matrix->batch_stride) * dtype_size(matrix->dtype) % 16 == 0;
}

static inline bool matrix_has_aligned_rows(const struct matrix *matrix) {
    return matrix_is_aligned(matrix) && !matrix_is_transposed(matrix);
}

/* For F32 scales, which may be absent. */
HOST_DEVICE float scale_at(const struct matrix *scales, int64_t batch, int64_t row, int64_t col) {
    const float *first = (const float *)scales->data;
    return first ? first[batch * scales->batch_stride + row * scales->row_stride +
                         col * scales->col_stride]
                 : 1;
}

/* The same from this place on. An absent one stays so. */
static inline struct matrix matrix_from(struct matrix matrix, int64_t batch, int64_t row,
                                        int64_t col) {
    if (matrix.data)
        matrix.data = matrix_at(&matrix, batch, row, col);
    return matrix;
}

struct matrix dense_matrix(const struct packed_weight *weight);

/* A weight's F32 scales: a column with one for each row, and one for each block. No data: none. */
struct matrix row_scales_of(const struct packed_weight *weight);
struct matrix block_scales_of(const struct packed_weight *weight);

/* y = activation(alpha * scales * sum + bias + beta * y), for a tokens x features matrix of sums.
 */
struct epilogue {
    int32_t tokens, features;
    struct matrix y;
    struct matrix bias; /* no data: none. Its row stride is 0 */
    float alpha, beta;
    bsk_activation activation;
    struct matrix feature_scales, token_scales; /* columns. Only a weight of 16 bits has no first */
};

/* The same, starting at this place. */
static inline struct epilogue epilogue_from(const struct epilogue *whole, int64_t batch,
                                            int64_t token, int64_t feature) {
    struct epilogue part = *whole;
    part.y = matrix_from(whole->y, batch, token, feature);
    part.bias = matrix_from(whole->bias, batch, 0, feature);
    part.feature_scales = matrix_from(whole->feature_scales, batch, feature, 0);
    part.token_scales = matrix_from(whole->token_scales, batch, token, 0);
    return part;
}

enum { GEMM_MAX_BATCH = 65535, GEMM_MAX_PARTS = 1 << 28 };

struct gemm {
    int32_t batch, depth;
    struct matrix x;                    /* tokens x depth */
    struct matrix group_scales;         /* tokens x groups of SCALE_BLOCK. No data: none */
    struct matrix w;                    /* features x depth, if it is dense */
    const struct packed_weight *weight; /* NULL if w is the client's own */
    const struct variant *variant;      /* what runs a packed weight. NULL: cuBLASLt runs w */
    struct epilogue out;
};

/* The same, starting at this token. */
static inline struct gemm gemm_from(const struct gemm *whole, int64_t batch, int32_t token) {
    struct gemm part = *whole;
    part.x = matrix_from(whole->x, batch, token, 0);
    part.group_scales = matrix_from(whole->group_scales, batch, token, 0);
    part.out = epilogue_from(&whole->out, batch, token, 0);
    part.out.tokens -= token;
    return part;
}

/* Up to this many tokens, a packed weight alone decides the order of the sums. */
enum { GEMM_FEW_TOKENS = 128 };

/* The most that one launch serves. */
enum { MERGED_JOBS = 16 };

/* Products that pass this, with one weight, one type of x and few tokens in all, can share a
 * launch. */
bool packed_can_merge(const struct gemm *gemm);

/* A kernel, with its tile and its cluster. */
struct variant {
    const char *name;
    enum {
        VARIANT_CUBLAS,
        VARIANT_SPLIT,     /* a block for each piece of a group */
        VARIANT_STREAM,    /* a block for each tile of y */
        VARIANT_PERSISTENT /* Hopper's clusters, which claim part after part */
    } kind;
    int32_t tokens; /* of a streaming tile, at most */
    int32_t cluster_groups, cluster_tokens;
};

enum { VARIANT_MOST = 12, TUNING_CLASSES = 6 };

/* What a device has, beyond what every one does. */
struct card {
    bool hopper; /* it runs Hopper's own kernels */
    bool fp8;    /* cuBLASLt has E4M3 for it */
};

/* Those that can run the weight. Returns their count. */
size_t variant_list(const struct packed_weight *weight, struct card card,
                    const struct variant *list[VARIANT_MOST]);

/* A variant for each class of jobs with more than a few tokens. NULL stands for the default. */
struct tuning {
    const struct variant *by_class[TUNING_CLASSES];
};

/* The most tokens of a class. The last has all larger jobs too. */
static inline int32_t tuning_class_tokens(int index) {
    return 2 * GEMM_FEW_TOKENS << index;
}

/* For `gemm->variant`. */
const struct variant *variant_choose(const struct gemm *gemm, const struct tuning *tuning,
                                     struct card card);

struct range {
    int64_t begin, end;
};

int64_t packed_parts(const struct gemm *gemm);
int64_t dense_parts(const struct gemm *gemm);

/* What a whole problem takes, at the least. */
struct cost {
    double flops, bytes;
    int64_t wave; /* the parts that fill a large card */
};

struct cost packed_cost(const struct gemm *gemm);
struct cost dense_cost(const struct gemm *gemm);

/* Of x and y. */
static inline double gemm_token_bytes(const struct gemm *gemm) {
    return 2.0 * gemm->batch * gemm->out.tokens * ((double)gemm->depth + gemm->out.features);
}

/* q = x / scale. A part is a token, counted over the batch. */
struct quantise {
    int32_t batch, tokens, depth;
    int32_t groups; /* a token's scales: one, or one for each SCALE_BLOCK columns */
    struct matrix x, q, scales;
    bool given_scales; /* or else they are written */
};

/* A job that takes each token on its own. A part is GEMM_FEW_TOKENS of them. */
struct rowwise {
    enum rowwise_kind {
        ROWWISE_RMS_NORM, /* y = x / sqrt(mean(x * x) + epsilon) * other */
        ROWWISE_GATE      /* y = activation(x) * other */
    } kind;
    int32_t tokens, width;
    struct matrix x, other, y; /* the second may have no data, for ones */
    float epsilon;
    bsk_activation activation;
};

static inline struct range rowwise_tokens(const struct rowwise *rowwise, struct range parts) {
    return (struct range){parts.begin * GEMM_FEW_TOKENS,
                          min64(parts.end * GEMM_FEW_TOKENS, rowwise->tokens)};
}

/* Vectors that are contiguous, found by up to three indices. Strides count bytes. */
struct lines {
    char *data;
    int64_t stride[3];
};

HOST_DEVICE char *lines_at(const struct lines *lines, int64_t i, int64_t j, int64_t k) {
    return lines->data + i * lines->stride[0] + j * lines->stride[1] + k * lines->stride[2];
}

enum {
    MLA_LATENT = 512,
    MLA_ROPE = 64,
    MLA_CHANNELS = MLA_LATENT + MLA_ROPE,
    MLA_FP8_BYTES = 656,
    MLA_NVFP4_BYTES = 352,
    MLA_MAX_BATCH = 65535,
    MLA_MAX_TOKENS = 8,
    MLA_MAX_HEADS = 128,
    MLA_MAX_LENGTH = 1 << 20,
};

enum mla_format { MLA_16BIT, MLA_FP8, MLA_NVFP4 };

/* Every vector in an MLA problem is aligned to 16 bytes. */
struct mla_cache {
    enum mla_format format;
    int32_t pages, page_size;
    struct lines latent, rope; /* by page and place. A quantised token lies whole in `latent` */
};

/* For a token number t under MLA_MAX_LENGTH, t / page_size is t * this >> MLA_RECIPROCAL_BITS. */
enum { MLA_RECIPROCAL_BITS = 43 };
static inline int64_t mla_page_reciprocal(int32_t page_size) {
    return ceil_div(INT64_C(1) << MLA_RECIPROCAL_BITS, page_size);
}

struct mla_append {
    bsk_dtype dtype;
    int32_t batch, tokens;
    struct lines latent, rope, slots; /* by sequence and token */
    bool wide_slots;                  /* int64, not int32 */
    struct mla_cache cache;
};

struct mla_decode {
    bsk_dtype dtype;
    int32_t batch, tokens, heads;
    struct lines q, q_rope, out, lse; /* by sequence, token and head. lse may have no data */
    struct lines page_table, lengths; /* by sequence, then place in the table */
    int32_t longest;                  /* the most that the table has pages for */
    struct mla_cache cache;
    int64_t page_reciprocal;
    float scale;
    bool causal;
};

/* A bad index that a kernel has met in the client's memory, and gone on without. */
enum fault_kind { FAULT_NONE, FAULT_LENGTH, FAULT_PAGE, FAULT_SLOT };

struct __attribute__((aligned(16))) fault {
    enum fault_kind kind;
    int32_t where, value, limit;
};

/* Fails if there is a fault. */
bool fault_check(const struct fault *fault, struct error *error);

/*
 * What a launch tells the host. It starts as zeros. Only the device knows how long a decode's
 * sequences are, so it is there that a long decode stops early, at a place that the lengths decide.
 */
struct findings {
    struct fault fault;
    int32_t sequences_left;
};

/* The same without its first sequences. */
struct mla_decode mla_decode_from(const struct mla_decode *decode, int64_t first);

/* ---- The CPU ----------------------------------------------------------------------------- */

void packed_run_cpu(const struct gemm *gemms, int count, struct range parts);
void dense_run_cpu(const struct gemm *gemm, struct range parts);
void quantise_cpu(const struct quantise *quantise, struct range parts);
void rowwise_cpu(const struct rowwise *rowwise, struct range parts);
void mla_append_cpu(const struct mla_append *append, struct fault *fault);
void mla_decode_cpu(const struct mla_decode *decode, struct findings *findings);

/* ---- CUDA -------------------------------------------------------------------------------- */

/* One stream on the current device, with the scratch memory that its launches share. */
struct gpu;
struct CUstream_st;

/* Loads every kernel and warms cuBLASLt. `portable` rules out the Hopper kernels. */
bool gpu_create(struct CUstream_st *stream, bool portable, struct gpu **gpu, struct error *error);
void gpu_destroy(struct gpu *gpu);
struct card gpu_card(const struct gpu *gpu);

/* Turns a cudaError_t into an error: BSK_DEVICE_LOST if the context has not survived it. */
bool gpu_check(unsigned status, const char *action, struct error *error);

/* A function of the driver's API, or NULL. Nothing links against the driver. */
void *gpu_driver_function(const char *name);

/* Several products must be able to share a launch. They all have the same parts. */
bool packed_launch(struct gpu *gpu, const struct gemm *gemms, int count, struct range parts,
                   struct error *error);

/* Up to MERGED_JOBS, which all have these parts. */
bool rowwise_launch(struct gpu *gpu, const struct rowwise *jobs, int count, struct range parts,
                    struct error *error);

bool dense_launch(struct gpu *gpu, const struct gemm *gemm, struct range parts,
                  struct error *error);
bool quantise_launch(struct gpu *gpu, const struct quantise *quantise, struct range parts,
                     struct error *error);

/* `fault` and `findings` are memory that the device can write. */
bool mla_append_launch(struct gpu *gpu, const struct mla_append *append, struct fault *fault,
                       struct error *error);
bool mla_decode_launch(struct gpu *gpu, const struct mla_decode *decode, struct findings *findings,
                       struct error *error);

#ifdef __cplusplus
}
#endif
