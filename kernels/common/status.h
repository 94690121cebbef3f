/* How a kernel tells the host of a bad index in the client's memory. */
#pragma once

#include "base/error.h"
#include "base/macros.h"

/* A bad index that a kernel has found in the client's memory, and skipped. */
enum fault_kind {
    FAULT_NONE,
    FAULT_LENGTH,
    FAULT_PAGE,
    FAULT_SLOT,
    FAULT_ID,
    FAULT_EXPERT,
    FAULT_POSITION,
    FAULT_LOGITS,
    FAULT_NO_MEMORY /* no index: the CPU found no scratch memory */
};

struct __attribute__((aligned(16))) fault {
    enum fault_kind kind;
    int32_t where, value, limit;
};

/* Fails if there is a fault. */
bool fault_check(const struct fault *fault, struct error *error);

/*
 * What a launch tells the host of one job, starting from zeros. If only the device knows how large
 * a job is, as with a decode's lengths, then its kernel may stop early.
 */
struct kernel_status {
    struct fault fault;
    int32_t parts_left; /* at the end of the launch's range */

    /*
     * From the host: NULL, or a word of device memory that a fault sets. The run's later jobs have
     * the same word, since they may be launched before the host learns of the fault.
     */
    int32_t *run_failed;
};

/* One store, so that two kernels' reports cannot mix. With no status, nothing is reported. */
HOST_DEVICE void fault_report(struct kernel_status *status, enum fault_kind kind, int32_t where,
                              int64_t value, int32_t limit) {
    struct fault report = {kind, where, (int32_t)max64(INT32_MIN, min64(value, INT32_MAX)), limit};
    if (!status)
        return;
    status->fault = report;
    if (status->run_failed)
        *status->run_failed = 1;
}

/* An index in the client's memory is read just once, and a bad one is never used. */

HOST_DEVICE int32_t read_once(const char *at) {
#ifdef __CUDA_ARCH__
    int32_t
        value; /* after a volatile load, the compiler no longer trusts a warp to stay together */
    asm volatile("ld.global.cg.s32 %0, [%1];" : "=r"(value) : "l"(at));
    return value;
#else
    return *(const volatile int32_t *)at;
#endif
}

/* Of I64 if it is wide, and else of I32. */
HOST_DEVICE int64_t read_index_once(const char *at, bool is_wide) {
    return is_wide ? *(const volatile int64_t *)at : read_once(at);
}

/* A sequence's length. A bad one is reported, and gives 0. */
HOST_DEVICE int32_t checked_length(int32_t length, int32_t sequence, int32_t longest,
                                   struct kernel_status *status) {
    if (length >= 0 && length <= longest)
        return length;
    fault_report(status, FAULT_LENGTH, sequence, length, longest);
    return 0;
}

/* A token's place in its sequence. One that RoPE's table has no row for is reported, and gives -1.
 */
HOST_DEVICE int32_t checked_position(int32_t position, int32_t sequence, int32_t rows,
                                     struct kernel_status *status) {
    if (position < rows)
        return position;
    fault_report(status, FAULT_POSITION, sequence, position, rows);
    return -1;
}
