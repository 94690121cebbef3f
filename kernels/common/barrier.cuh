// Synchronisation among a block's warps, on any card: named barriers, mbarriers and pipelines.
#pragma once

#include "kernels/common/ptx.cuh"

// Waits for `threads` threads at named barrier `id`. Barrier 0 belongs to __syncthreads().
DEVICE void threads_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts as one of those threads, and goes on.
DEVICE void threads_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// As threads_sync(), and true if `vote` is true for any of them.
DEVICE bool threads_any(int id, int threads, bool vote) {
    int any = vote;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0;\n"
                 "bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p; }"
                 : "+r"(any)
                 : "r"(id), "r"(threads)
                 : "memory");
    return any;
}

#if __CUDA_ARCH__ >= 900
#define BARRIER_WAIT "try_wait"
#else
#define BARRIER_WAIT "test_wait"
#endif

// An mbarrier in shared memory. A phase ends when all of its arrivals have come.
struct Barrier {
    uint64_t state;

    DEVICE void init(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals));
    }

    // Arrives without a branch, so that it can be used between wgmmas.
    DEVICE void arrive_if(bool arrives) {
        asm volatile("{ .reg .pred p; .reg .b64 state; setp.ne.b32 p, %1, 0;\n"
                     "@p mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this)),
                     "r"(static_cast<int>(arrives))
                     : "memory");
    }

    // One arrival for the whole warp, once all of its lanes have got here.
    DEVICE void arrive_as_warp() {
        __syncwarp();
        arrive_if(lane_id() == 0);
    }

    // Makes the phase wait for this thread's copy_async()s so far, too.
    DEVICE void expect_copies() {
        asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    // Whether the phase of this parity has ended. A new barrier counts phase 1 as ended.
    DEVICE bool has_ended(uint32_t parity) {
        int ended;
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2;\n"
                     "selp.b32 %0, 1, 0, p; }"
                     : "=r"(ended)
                     : "r"(shared_address(this)), "r"(parity)
                     : "memory");
        return ended;
    }

    DEVICE void wait(uint32_t parity) {
        asm volatile("{ .reg .pred ended;\n"
                     "AGAIN: mbarrier." BARRIER_WAIT ".parity.shared.b64 ended, [%0], %1;\n"
                     "@!ended bra AGAIN; }" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
};

// A position in a ring of stages, with its phase. Producers and consumers each keep their own.
template <int Stages>
struct Cursor {
    int stage = 0;
    uint32_t phase = 0;

    DEVICE int previous_stage() const {
        return stage ? stage - 1 : Stages - 1;
    }

    // A ring may use fewer stages than it has.
    DEVICE void advance(int stages = Stages) {
        if (++stage == stages) {
            stage = 0;
            phase ^= 1;
        }
    }
};

// Guards a ring of stages that producers fill and consumers empty.
template <int Stages>
struct Pipeline {
    Barrier full[Stages], empty[Stages];

    DEVICE void init(int producers, int consumers) {
        for (int stage = 0; stage < Stages; stage++) {
            full[stage].init(producers);
            empty[stage].init(consumers);
        }
    }

    DEVICE void wait_empty(Cursor<Stages> at) {
        empty[at.stage].wait(at.phase ^ 1);
    }

    DEVICE void wait_full(Cursor<Stages> at) {
        full[at.stage].wait(at.phase);
    }
};
