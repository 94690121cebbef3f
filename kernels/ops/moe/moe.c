#include "kernels/ops/moe/moe.h"

/* Merged jobs need not agree on whether the rows are interleaved. */
int moe_gate_up_rows(const struct launch *launch, struct range cols,
                     struct range rows[MOST_ROW_RANGES]) {
    int64_t width = moe_of(launch, 0)->down.weight->cols;
    bool is_whole = cols.end - cols.begin == width;
    int interleaved = 0;
    int count = 0;
    for (int32_t job = 0; job < launch->count; job++)
        interleaved += moe_of(launch, job)->interleaved;
    if (interleaved || is_whole)
        rows[count++] = (struct range){2 * cols.begin, 2 * cols.end};
    if (interleaved < launch->count && !is_whole) {
        rows[count++] = cols;
        rows[count++] = (struct range){width + cols.begin, width + cols.end};
    }
    return count;
}
