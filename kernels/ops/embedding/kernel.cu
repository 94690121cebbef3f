// The embedding kernel. A block has a span of one token's columns, and a thread eight of them. One
// thread reads the id, so that all agree on the row even if the client changes it meanwhile.
#include "kernels/formats/codecs.h"
#include "kernels/formats/format.h"
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/embedding/embedding.h"

namespace {

struct Lookup : ShortKernel {
    using Parameters = embedding;
    static constexpr int THREADS = 256, SPAN_COLS = 8 * THREADS;

    static int64_t blocks_a_token(const embedding &lookup, int64_t) {
        return ceil_div(lookup.cols, SPAN_COLS);
    }
};

template <codec (*Codec)()>
struct LookupIn : Lookup {
    static DEVICE void run(const embedding &lookup, TokenBlock block) {
        __shared__ weight_row found;
        const codec codec = Codec();
        int thread = static_cast<int>(threadIdx.x);
        int col = block.index * SPAN_COLS + 8 * thread;
        if (thread == 0)
            embedding_read_id(&lookup, block.token, block.status, &found);
        __syncthreads();
        if (!lookup.weight.dense.data) {
            if (found.row != NO_ROW)
                row_find_group(&lookup.weight.layout, thread, THREADS, &found);
            __syncthreads();
        }
        if (col < lookup.cols)
            embedding_write_eight(&lookup, &codec, &found, block.token, col);
    }
};

// In the table's order.
#define LOOK_UP(name) MERGED_KERNELS(ByToken<LookupIn<name##_codec>>),
const kernel kernels[] = {FORMATS(LOOK_UP)};

} // namespace

const kernel_set embedding_kernels = {kernels, COUNT_OF(kernels), false};

bool embedding_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                      error *error) {
    const auto *first = static_cast<const embedding *>(job_parameters(launch->jobs[0]));
    return launch_by_token<Lookup>(context, &kernels[2 * format_index(first->weight.type.dtype)],
                                   launch, statuses, error);
}
