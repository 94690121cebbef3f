// The two hand-overs of a warp-specialised kernel: stages of operands, and pieces of work.
#pragma once

#include "kernels/common/sm90.cuh"

// A place in a ring of stages. Producer and consumers each keep their own.
template <int Stages>
struct Cursor {
    int stage = 0;
    uint32_t lap = 0;

    DEVICE void advance() {
        if (++stage == Stages) {
            stage = 0;
            lap ^= 1;
        }
    }
};

// Guards a ring of stages that copies fill and consumers empty. When copies are multicast, a stage
// is free only once the consumers of every block have released it.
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
        empty[at.stage].wait(at.lap ^ 1);
    }

    DEVICE void wait_full(Cursor<Stages> at) {
        full[at.stage].wait(at.lap);
    }

    // Called by a whole warpgroup; counts as one consumer in each of the cluster's `blocks`.
    DEVICE void release(int stage, int blocks) {
        int thread = static_cast<int>(threadIdx.x % WARPGROUP);
        if (thread < blocks)
            empty[stage].arrive_at(thread);
    }
};

// Carries one 16-byte letter at a time from a warp of block 0 to reading warps across the cluster.
// Each side counts the letters that it has handled, and passes that count as `turn`.
template <class Letter>
struct Mailbox {
    static_assert(sizeof(Letter) == sizeof(int4));
    int4 slot;
    Barrier full, empty;

    DEVICE void init(int reading_warps) {
        full.init(1);
        empty.init(reading_warps);
    }

    DEVICE void wait_empty(uint32_t turn) {
        empty.wait(~turn & 1);
    }

    DEVICE void post(const Letter &letter, int blocks) {
        int4 bits;
        memcpy(&bits, &letter, sizeof bits);
        if (lane_id() < blocks)
            send_to(lane_id(), &slot, full, bits);
    }

    DEVICE Letter read(uint32_t turn) {
        full.wait(turn & 1);
        // The shuffles tell the compiler that the letter is uniform, and end every lane's read.
        int4 bits = {__shfl_sync(ALL_LANES, slot.x, 0), __shfl_sync(ALL_LANES, slot.y, 0),
                     __shfl_sync(ALL_LANES, slot.z, 0), __shfl_sync(ALL_LANES, slot.w, 0)};
        Letter letter;
        memcpy(&letter, &bits, sizeof letter);
        return letter;
    }

    DEVICE void ask_for_next() {
        if (lane_id() == 0)
            empty.arrive_at(0);
    }
};
