#include "client/bskctl/bench/peers.h"

#include "client/bskctl/bench/peers_cublaslt.h"
#include "client/bskctl/bench/peers_cuda.h"
#include "client/bskctl/bench/peers_cusparse.h"
#include "client/bskctl/daemon.h"
#include "verify/cuda.h"

static bool time_dense(const struct bench *bench, const struct gemm_problem *problem,
                       struct timing *timing, struct error *error) {
    struct guarded_tensor filled = {0};
    bsk_gemm gemm = problem->job;
    bool ok = dense_weight(bench, problem, &filled, &gemm.w, error) &&
              time_in_process(bench, (struct action){cublas_launch, &gemm}, timing, error);
    guarded_destroy(&filled);
    return ok;
}

enum { COPY_CHUNKS = 8 };

/* The first half of the memory to the second. */
struct copy {
    char *memory;
    size_t half;
};

static bool launch_copy(const void *context, struct error *error) {
    const struct copy *copy = context;
    return check_cuda(cudaMemcpyAsync(copy->memory + copy->half, copy->memory, copy->half,
                                      cudaMemcpyDeviceToDevice, NULL),
                      error);
}

static bool measure_copy(const struct bench *bench, double *gbps, struct error *error) {
    const struct guarded_tensor *random = &bench->l2_flush_operands[0];
    struct copy copy = {.half = COPY_CHUNKS * random->bytes};
    struct timing timing;
    bool ok = check_cuda(cudaMalloc((void **)&copy.memory, 2 * copy.half), error);
    for (size_t at = 0; ok && at < copy.half; at += random->bytes)
        ok = check_cuda(
            cudaMemcpy(copy.memory + at, random->shared_base, random->bytes, cudaMemcpyDefault),
            error);
    ok = ok && time_in_process(bench, (struct action){launch_copy, &copy}, &timing, error);
    cudaFree(copy.memory);
    if (ok)
        *gbps = 2 * (double)copy.half / timing.us / 1e3;
    return ok;
}

/* Free it even on failure. */
static bool clone_view(const struct guarded_tensor *view, bsk_tensor *clone, struct error *error) {
    *clone = view->shared;
    clone->data = NULL;
    return check_cuda(cudaMalloc(&clone->data, view->bytes), error) &&
           check_cuda(cudaMemcpy(clone->data, view->shared.data, view->bytes, cudaMemcpyDefault),
                      error) &&
           check_cuda(cudaStreamSynchronize(NULL), error);
}

static void free_clone(const bsk_tensor *clone) {
    cudaFree(clone->data);
}

static bool query_l2(double *bytes, struct error *error) {
    int device;
    int size;
    if (!check_cuda(cudaGetDevice(&device), error) ||
        !check_cuda(cudaDeviceGetAttribute(&size, cudaDevAttrL2CacheSize, device), error))
        return false;
    *bytes = size;
    return true;
}

static bool select_device(const char *uuid, struct error *error) {
    int count;
    if (!check_cuda(cudaGetDeviceCount(&count), error))
        return false;
    for (int device = 0; device < count; device++) {
        struct cudaDeviceProp properties;
        if (!check_cuda(cudaGetDeviceProperties(&properties, device), error))
            return false;
        if (daemon_uuid_matches(uuid, properties.uuid.bytes))
            return check_cuda(cudaSetDevice(device), error);
    }
    return fail(error, BSK_WRONG_DEVICE, "this process cannot see %s", uuid);
}

bool peers_start(const char *uuid, const struct peers **peers, struct error *error) {
    static const struct peers table = {time_dense,
                                       cublaslt_time,
                                       cusparse_time_bsr,
                                       cusparse_time_blocked_ell,
                                       cusparse_time_csr,
                                       measure_copy,
                                       cublas_launch_and_wait,
                                       time_stream_rounds,
                                       time_graph_pair,
                                       cublas_linear,
                                       clone_view,
                                       free_clone,
                                       query_l2};
    if (!select_device(uuid, error) || !cublas_open_default(error))
        return false;
    *peers = &table;
    return true;
}
