// A warpgroup's finished tile of 16-bit output, on its way to y.
//
// Stored at once, every block's tile would reach L2 in the same burst while the tensor cores stood
// idle. So the tile waits here, packed into half the registers, and leaves one box at a time
// between the steps of the next tile.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/sm90.cuh"
#include "kernels/common/tensor_map.h"

constexpr int OUT_BOX = 64; // tokens and features

struct OutStaging {
    alignas(1024) char box[2][OUT_BOX * OUT_BOX * 2];
};

template <int Tokens>
class Outbox {
  public:
    DEVICE Outbox(const tensor_map &y, OutStaging &staging, int barrier_id)
        : y(y), staging(staging), barrier_id(barrier_id) {
    }

    // The outbox must be empty. `at` is the corner of the whole warpgroup's tile. Call this even
    // for a tile that is not to be sent: it tells the compiler that the last one's registers are
    // free.
    DEVICE void take(const float (&values)[Tokens / 2], bsk_dtype dtype, Corner at, bool send) {
        if (dtype == BSK_F16)
            pack<BSK_F16>(values);
        else
            pack<BSK_BF16>(values);
        corner = at;
        sent = send ? 0 : BOXES;
    }

    DEVICE void send_one() {
        if (sent == BOXES)
            return;
        char *box = staging.box[sent % 2];
        if (leads())
            box_stores_wait<1>();
        threads_sync(barrier_id, WARPGROUP);
        stage(shared_address(box));
        fence_async_reads();
        threads_sync(barrier_id, WARPGROUP);
        if (leads())
            box_store(y.map, y.at(corner.batch, corner.token + sent * OUT_BOX, corner.feature),
                      box);
        sent++;
#pragma unroll
        for (int i = BOX_PAIRS; i < Tokens / 4; i++) // registers take only constant indices
            pairs[i - BOX_PAIRS] = pairs[i];
    }

    DEVICE void send_all() {
#pragma unroll 1
        while (sent < BOXES)
            send_one();
    }

    // Before the block exits, and its shared memory goes.
    DEVICE void close() {
        send_all();
        if (leads())
            box_stores_wait<0>();
    }

  private:
    static constexpr int BOXES = Tokens / OUT_BOX;
    static constexpr int BOX_PAIRS = OUT_BOX / 4;
    static_assert(BOXES % 2 == 0, "the two staging boxes alternate across tiles too");

    const tensor_map &y;
    OutStaging &staging;
    int barrier_id;

    uint32_t pairs[Tokens / 4] = {};

    Corner corner = {};
    int sent = BOXES;

    static DEVICE bool leads() {
        return threadIdx.x % WARPGROUP == 0;
    }

    template <bsk_dtype Type>
    DEVICE void pack(const float (&values)[Tokens / 2]) {
#pragma unroll
        for (int i = 0; i < Tokens / 4; i++)
            pairs[i] = pack_pair<Type>(values[2 * i], values[2 * i + 1]);
    }

    // Lays the first box out as y has it: a row of the box is a feature, or else a token.
    DEVICE void stage(uint32_t box) const {
        int row = lane_id() % 8;
        int features = static_cast<int>(threadIdx.x / WARP % 4) * 2 + lane_id() / 8 % 2; // eights
        int tokens = lane_id() / 16;
        if (y.transposed) {
            uint32_t first = box + swizzled(8 * features + row, tokens);
#pragma unroll
            for (int i = 0; i < BOX_PAIRS / 4; i++)
                store_matrices<false>(first ^ i * 32, &pairs[4 * i]);
        } else {
            uint32_t first = box + swizzled(8 * tokens + row, features);
#pragma unroll
            for (int i = 0; i < BOX_PAIRS / 4; i++)
                store_matrices<true>(first + i * 16 * 128, &pairs[4 * i]);
        }
    }
};
