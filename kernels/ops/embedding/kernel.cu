// The embedding kernel. A block has a span of one token's columns, and a thread eight of them. One
// thread reads the id, so that all agree on the row even if the client changes it meanwhile.
#include "kernels/common/gpu.h"
#include "kernels/common/ptx.cuh"
#include "kernels/formats/codecs.h"
#include "kernels/formats/format.h"
#include "kernels/ops/embedding/embedding.h"

namespace {

constexpr int THREADS = 256, SPAN_COLS = 8 * THREADS;

struct Parameters {
    embedding lookup;
    int32_t first_token;
    unsigned spans; // of a token
    fault *report;
};

template <codec (*Codec)()>
__global__ __launch_bounds__(THREADS) void look_up(const __grid_constant__ Parameters p) {
    __shared__ weight_row found;
    const codec codec = Codec();
    int thread = static_cast<int>(threadIdx.x);
    int index = static_cast<int>(blockIdx.x / p.spans);
    int col = static_cast<int>(blockIdx.x % p.spans) * SPAN_COLS + 8 * thread;
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (thread == 0)
        embedding_read_id(&p.lookup, p.first_token, index, p.report, &found);
    __syncthreads();
    if (!p.lookup.weight.dense.data) {
        if (found.row != NO_ROW)
            row_find_group(&p.lookup.weight.layout, thread, THREADS, &found);
        __syncthreads();
    }
    if (col < p.lookup.cols)
        embedding_write_eight(&p.lookup, &codec, &found, p.first_token + index, col);
}

// In the table's order.
#define LOOK_UP(name) kernel_of(look_up<name##_codec>, THREADS),
const kernel kernels[] = {FORMATS(LOOK_UP)};

} // namespace

const kernel_set embedding_kernels = {kernels, COUNT_OF(kernels), false};

bool embedding_launch(const gpu_context *context, const launch *launch, kernel_status *status,
                      error *error) {
    for (int i = 0; i < launch->count; i++) {
        const auto *lookup = static_cast<const embedding *>(job_parameters(launch->jobs[i]));
        range tokens = embedding_tokens(lookup, launch->parts);
        Parameters p = {*lookup, static_cast<int32_t>(tokens.begin),
                        static_cast<unsigned>(ceil_div(lookup->cols, SPAN_COLS)), &status[i].fault};
        if (!gpu_launch(context, &kernels[format_index(lookup->weight.type.dtype)],
                        {(tokens.end - tokens.begin) * p.spans, 0, true}, &p, error))
            return false;
    }
    return true;
}
