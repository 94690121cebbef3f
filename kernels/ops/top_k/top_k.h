/* Lists the positions of each token's greatest scores. A part is some tokens, over the batch. */
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/common/status.h"
#include "kernels/ops/job.h"

struct top_k {
    struct matrix scores, indices;     /* by sequence and token */
    struct matrix lengths, page_table; /* either may have no data */
    int32_t tokens;                    /* of each sequence */
    int32_t longest;                   /* the most positions that both scores and table have */
    int32_t k, page_size;
    int32_t pages; /* that have slots under 2^31 */
    struct divisor by_page_size;
};

HOST_DEVICE int32_t top_k_length(const struct top_k *top, int32_t sequence,
                                 struct kernel_status *status) {
    return top->lengths.data ? checked_length(read_once(matrix_at(&top->lengths, 0, 0, sequence)),
                                              sequence, top->longest, status)
                             : top->longest;
}

/* What the list has for a position: itself, or its slot. A bad page is reported, and gives -1. */
HOST_DEVICE int32_t top_k_index(const struct top_k *top, int32_t sequence, int32_t position,
                                struct kernel_status *status) {
    if (!top->page_size)
        return position;
    int32_t entry = divide(position, top->by_page_size);
    int32_t page = read_once(matrix_at(&top->page_table, 0, sequence, entry));
    if (page >= 0 && page < top->pages)
        return position + (page - entry) * top->page_size;
    fault_report(status, FAULT_PAGE, sequence, page, top->pages);
    return -1;
}

BEGIN_C_LINKAGE

extern const struct kernel_set top_k_kernels;
bool top_k_launch(const struct gpu_context *context, const struct launch *launch,
                  struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
