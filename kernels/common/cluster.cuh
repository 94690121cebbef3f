// Synchronisation across a thread-block cluster: releasing pipeline stages, and broadcasting work.
#pragma once

#include "kernels/common/sm90.cuh"

// Used by a whole warpgroup, which counts as one consumer in each of the cluster's `blocks`. When
// copies are multicast, a stage is free only once the consumers of every block have released it.
class ClusterReleaser {
  public:
    // The shuffle keeps the compiler from working the address out again for each stage.
    template <int Stages>
    DEVICE ClusterReleaser(Pipeline<Stages> &pipeline, int blocks) {
        int thread = static_cast<int>(threadIdx.x % WARPGROUP);
        first = __shfl_sync(ALL_LANES,
                            thread < blocks ? static_cast<int>(peer_address(pipeline.empty, thread))
                                            : NONE,
                            lane_id());
    }

    DEVICE void hold(int stage) {
        held = first + stage * int{sizeof(Barrier)};
    }

    // Of the stage that it last held, if any.
    DEVICE void release() const {
        asm volatile("{ .reg .pred p; setp.ge.s32 p, %0, 0;\n"
                     "@p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(held)
                     : "memory");
    }

  private:
    static constexpr int NONE = INT32_MIN;
    int first, held = NONE; // the addresses of barriers in this thread's block of the cluster
};

// Broadcasts one 16-byte `Message` at a time from a warp of block 0 to reading warps across the
// cluster. Each side counts the messages that it has handled, and passes that count as `turn`.
template <class Message>
struct ClusterBroadcast {
    static_assert(sizeof(Message) == sizeof(int4));
    int4 slot;
    Barrier full, empty;

    DEVICE void init(int reading_warps) {
        full.init(1);
        empty.init(reading_warps);
    }

    DEVICE void wait_empty(uint32_t turn) {
        empty.wait(~turn & 1);
    }

    DEVICE void post(const Message &message, int blocks) {
        int4 bits;
        memcpy(&bits, &message, sizeof bits);
        if (blocks == 1) { // a block with no cluster may not use st.async
            slot = bits;
            full.arrive_as_warp();
        } else if (lane_id() < blocks) {
            send_to(lane_id(), &slot, full, bits);
        }
    }

    DEVICE Message read(uint32_t turn) {
        full.wait(turn & 1);
        // The shuffles also ensure that every lane has read the slot before ask_for_next().
        int4 bits = {uniform(slot.x), uniform(slot.y), uniform(slot.z), uniform(slot.w)};
        Message message;
        memcpy(&message, &bits, sizeof message);
        return message;
    }

    DEVICE void ask_for_next() {
        if (lane_id() == 0)
            arrive_at(empty, 0);
    }
};
