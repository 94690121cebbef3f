// The gate's kernel. A block handles one span (rowwise.cuh) of one token.
#include "kernels/common/activation.h"
#include "kernels/ops/gate/gate.h"
#include "kernels/ops/rowwise.cuh"

namespace {

struct Gate {
    using Parameters = gating;
    static constexpr int THREADS = ROWWISE_THREADS;

    HOST_DEVICE int blocks_a_token(const rowwise &rows) {
        return (rows.width + SPAN_COLS - 1) / SPAN_COLS;
    }

    static DEVICE void run(const gating &job, Row row, int span) {
        float x[THREAD_COLS];
        float up[THREAD_COLS];
        row.load(x, job.rows.x, span * SPAN_COLS, 0);
        row.load(up, job.up, span * SPAN_COLS, 0);
        row.for_each(job.rows.y, span * SPAN_COLS, [&](int i, auto tag, char *at) {
            store_as<tag.type>(at, activate(x[i], job.activation) * up[i]);
        });
    }
};

const kernel kernels[] = {rowwise_kernel<Gate>()};

} // namespace

const kernel_set gate_kernels = {kernels, COUNT_OF(kernels), false};

bool gate_launch(const gpu_context *context, const launch *launch, kernel_status *, error *error) {
    return rowwise_launch<Gate>(context, kernels, launch, error);
}
