// The packing kernels. A block takes a part, and each thread a run at a time. The fill builds the
// part in shared memory, and then stores it whole.
#include "kernels/common/gpu.h"
#include "kernels/common/ptx.cuh"
#include "kernels/formats/codecs.h"
#include "kernels/packing/groups.h"
#include "kernels/packing/kernel.h"

namespace {

constexpr int THREADS = 256;
constexpr int LEAST_BLOCKS = 2; // on a multiprocessor. Left to choose, ptxas spills to fit more

struct Parameters {
    pack_pass pass;
    int64_t first_part;
};

template <class Body>
DEVICE void for_each_run(const pack_pass &pass, const pack_part &part, Body body) {
    for (int run = static_cast<int>(threadIdx.x); run < part.runs; run += THREADS) {
        run_span span = span_at(&pass, &part, run);
        span.runs = 1;
        body(span);
    }
}

template <codec (*Codec)()>
__global__ __launch_bounds__(THREADS,
                             LEAST_BLOCKS) void scan(const __grid_constant__ Parameters p) {
    const codec codec = Codec();
    pack_part part = pack_part_of(&p.pass, p.first_part + blockIdx.x);
    for_each_run(p.pass, part, [&](run_span span) {
        if (codec_is_grouped(&codec))
            grouped_span_scan(&p.pass, &codec.groups, span);
        else
            span_scan(&p.pass, span);
    });
}

template <codec (*Codec)()>
__global__ __launch_bounds__(THREADS,
                             LEAST_BLOCKS) void fill(const __grid_constant__ Parameters p) {
    __shared__ uint4 built[K_TILE_BYTES / sizeof(uint4)];
    const codec codec = Codec();
    pack_part part = pack_part_of(&p.pass, p.first_part + blockIdx.x);
    unsigned count = part.bytes / sizeof(uint4);
    for (unsigned i = threadIdx.x; i < count; i += THREADS)
        built[i] = {};
    __syncthreads();
    for_each_run(p.pass, part, [&](run_span span) {
        auto *to = reinterpret_cast<uint8_t *>(built);
        if (codec_is_grouped(&codec))
            grouped_span_fill(&p.pass, &codec.groups, span, to);
        else
            span_fill(&p.pass, &codec, span, to);
    });
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count; i += THREADS)
        reinterpret_cast<uint4 *>(p.pass.weight + part.at)[i] = built[i];
}

// A scan and a fill for each format, in the table's order.
#define PASSES(name) kernel_of(scan<name##_codec>, THREADS), kernel_of(fill<name##_codec>, THREADS),
const kernel kernels[] = {FORMATS(PASSES)};

const kernel *kernel_for(const pack_pass &pass) {
    return &kernels[2 * format_index(pass.type.dtype) + !pass.scans];
}

} // namespace

const kernel_set pack_kernels = {kernels, COUNT_OF(kernels), false};

bool pack_launch(const gpu_context *context, const launch *launch, kernel_status *, error *error) {
    Parameters p = {*static_cast<const pack_pass *>(job_parameters(launch->jobs[0])),
                    launch->parts.begin};
    return gpu_launch(context, kernel_for(p.pass), {launch->parts.end - launch->parts.begin}, &p,
                      error);
}
