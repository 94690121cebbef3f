// Finds where a row's greatest values end, with a block of SELECT_THREADS, in four passes over
// them.
#pragma once

#include "kernels/common/line.cuh"
#include "kernels/common/scan.cuh"
#include "kernels/common/sort_key.cuh"

constexpr int DIGIT_BITS = 10, SELECT_THREADS = 1 << DIGIT_BITS; // a thread has one bin
constexpr int SELECT_SPAN = RUN * SELECT_THREADS;

// 64-bit sums, from the 32-bit atomics that shared memory has.
struct Bin {
    uint32_t low, high;

    DEVICE void add(uint32_t weight) {
        if (weight && atomicAdd(&low, weight) > UINT32_MAX - weight)
            atomicAdd(&high, 1);
    }

    DEVICE uint64_t sum() const {
        return uint64_t{high} << 32 | low;
    }
};

// The keys from `least` on that share its leading digits, and the weight that is wanted of them.
struct Search {
    Key least;
    uint64_t wanted;
};

// Calls visit(value, column) for this thread's run of each span.
template <class Visit>
DEVICE void for_each_value(const Line &row, Visit visit) {
    int own = RUN * static_cast<int>(threadIdx.x);
    FetchedRun next = row.fetch(own);
    for (int col = own; col < row.width(); col += SELECT_SPAN) {
        Run run = next.widened();
        next = row.fetch(col + SELECT_SPAN);
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (col + i < row.width())
                visit(run[i], col + i);
    }
}

// The greatest key that, with all above it, has wanted(their total) weight; and how much of that is
// wanted of the key itself. If no weight is wanted, it gives zeros.
template <class Weigh, class Wanted>
DEVICE Search radix_select(const Line &row, Weigh weigh, Wanted wanted) {
    __shared__ Bin bins[SELECT_THREADS];
    __shared__ uint64_t warp_totals[WARP];
    __shared__ Search found;
    Key digit = SELECT_THREADS - 1 - threadIdx.x;
    Search search = {};
    if (threadIdx.x == 0) // which stands if the client changes the values meanwhile
        found = search;
    for (int bits = 32; bits > 0; bits -= DIGIT_BITS) {
        int shift = max(bits - DIGIT_BITS, 0);
        bins[digit] = {};
        __syncthreads();
        for_each_value(row, [&](float value, int) {
            Key rest = key_of(value) ^ search.least;
            if (uint64_t{rest} >> bits == 0)
                bins[rest >> shift].add(weigh(value));
        });
        __syncthreads();
        uint64_t total;
        uint64_t above = block_scan<SELECT_THREADS>(bins[digit].sum(), warp_totals, total);
        if (bits == 32)
            search.wanted = wanted(total);
        if (above < search.wanted && search.wanted <= above + bins[digit].sum())
            found = {search.least | digit << shift, search.wanted - above};
        __syncthreads();
        search = found;
    }
    return search;
}
