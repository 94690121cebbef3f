// One launch for several merged jobs, each of which has blocks of its own.
//
// `Body` has a job's Work; the constants of ShortKernel, and THREADS; and run(work, block,
// pass), where `block` counts from the job's first.
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/limits.h"
#include "kernels/common/warm_icache.cuh"

// A call of a body's run().
struct Pass {
    bool is_real;

    DEVICE void wait() const {
        if (is_real)
            wait_for_previous_kernel();
    }
};

struct ShortKernel {
    static constexpr int BLOCKS = 0; // that must fit a multiprocessor, if that matters

    // Whether run() first gets a pass of warm_icache(), which also brings what it loads into the
    // L2. That pass must load past the L1, and neither store nor report anything. Such a body calls
    // pass.wait() itself, once it has worked out all that it can without its operands.
    static constexpr bool WARMS = false;
};

// A launch takes longer for each byte of its parameters, so a lone job has a kernel of its own.
template <class Body, int Room>
struct MergedWork {
    int ends[MERGED_JOBS]; // of each job's blocks
    int early_blocks;      // which are likely to start before the previous kernel has ended
    typename Body::Work jobs[Room];
};

template <class Body, int Room>
__global__ __launch_bounds__(Body::THREADS, Body::BLOCKS) void merged_jobs(
    const __grid_constant__ MergedWork<Body, Room> work) {
    int block = static_cast<int>(blockIdx.x);
    int job = 0;
    while (Room > 1 && block >= work.ends[job])
        job++;
    let_next_kernel_start();
    auto run = [&](bool real_pass) {
        Body::run(work.jobs[job], block - (job ? work.ends[job - 1] : 0), Pass{real_pass});
    };
    if constexpr (Body::WARMS) {
        warm_icache(run, block < work.early_blocks);
    } else {
        wait_for_previous_kernel();
        run(true);
    }
}

// For an initialiser: a body's two kernels.
#define MERGED_KERNELS(...)                                                                        \
    kernel_of(merged_jobs<__VA_ARGS__, 1>, __VA_ARGS__::THREADS),                                  \
        kernel_of(merged_jobs<__VA_ARGS__, MERGED_JOBS>, __VA_ARGS__::THREADS)

// It serves any body that has the same Work.
template <class Body>
class MergedLaunch {
  public:
    void add(const typename Body::Work &job, int64_t blocks) {
        all_blocks += blocks;
        work.ends[count] = static_cast<int>(all_blocks);
        work.jobs[count++] = job;
    }

    // `kernels` are from MERGED_KERNELS().
    bool launch(const gpu_context *context, const kernel *kernels, error *error) {
        work.early_blocks = 2 * context->gpu->multiprocessors;
        return !all_blocks ||
               gpu_launch(context, &kernels[count > 1], {all_blocks, 0, true}, &work, error);
    }

  private:
    MergedWork<Body, MERGED_JOBS> work;
    int count = 0;
    int64_t all_blocks = 0;
};
