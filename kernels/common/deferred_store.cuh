// Stores a warpgroup's finished tile of 16-bit output with TMA, during the next tile's main loop.
//
// If stored at once, every block's tile would reach L2 in the same burst while the tensor cores
// stood idle. So the tile waits here, packed into half the registers, and leaves one TMA box at a
// time between the K tiles of the next output tile.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/sm90.cuh"
#include "kernels/common/tensor_map.h"

template <int Boxes>
struct OutStaging {
    alignas(1024) char box[Boxes][OUT_BOX * OUT_BOX * 2];
};

// The tile is up to four boxes, in one or two panels that each span 64 along `Axis`. A thread has
// `Count` values of each panel.
template <Rows Axis, int Panels, int Count, int Staged>
class DeferredStore {
  public:
    static constexpr int LENGTH = 2 * Panels * Count, BOXES = (LENGTH + OUT_BOX - 1) / OUT_BOX;
    using Values = float[Panels][Count];

    // `y_rest` stores a last box that is not whole.
    DEVICE DeferredStore(const tensor_map &y, const tensor_map &y_rest, OutStaging<Staged> &staging,
                         int barrier_id)
        : y(y), y_rest(y_rest), staging(staging), barrier_id(barrier_id) {
    }

    // The previous tile must have been sent. `at` is the corner of the whole warpgroup's tile. Call
    // this even for a tile that is not to be sent: it tells the compiler that the previous tile's
    // registers are free.
    DEVICE void take(const Values &values, bsk_dtype dtype, Corner at, bool send) {
        if (dtype == BSK_F16)
            pack<BSK_F16>(values);
        else
            pack<BSK_BF16>(values);
        corner = at;
        sent = send ? 0 : BOXES;
    }

    DEVICE void send_one() {
        if (sent < BOXES)
            send(sent++);
    }

    // Straight after take(), for a kernel that has no registers to spare.
    DEVICE void send_at_once() {
        if (sent < BOXES)
#pragma unroll
            for (int index = 0; index < BOXES; index++)
                send(index);
        sent = BOXES;
    }

    DEVICE void send_all() {
#pragma unroll 1
        while (sent < BOXES)
            send_one();
    }

    // Call this before the block exits, because TMA may still be reading its shared memory.
    DEVICE void close() {
        send_all();
        if (leads())
            box_stores_wait<0>();
    }

  private:
    static constexpr int BOX_PAIRS = OUT_BOX / 4;

    const tensor_map &y, &y_rest;
    OutStaging<Staged> &staging;
    int barrier_id;

    uint32_t pairs[4 * BOX_PAIRS] = {};

    Corner corner = {};
    int sent = BOXES;

    static DEVICE bool leads() {
        return threadIdx.x % WARPGROUP == 0;
    }

    DEVICE void send(int index) {
        char *box = staging.box[index % Staged];
        if (leads() && BOXES % Staged && index == 0) // the last tile may have ended in this place
            box_stores_wait<0>();
        else if (leads())
            box_stores_wait<Staged - 1>();
        threads_sync(barrier_id, WARPGROUP);
        stage(shared_address(box), index);
        fence_async_reads();
        threads_sync(barrier_id, WARPGROUP);
        Corner at = corner.moved<Axis>(index / (BOXES / Panels) * OUT_BOX,
                                       index % (BOXES / Panels) * OUT_BOX);
        if (leads())
            box_store(LENGTH % OUT_BOX && index == BOXES - 1 ? y_rest.map : y.map,
                      y.at(at.batch, at.token, at.feature), box);
    }

    template <bsk_dtype Type>
    DEVICE void pack(const Values &values) {
        constexpr int PANEL_PAIRS = Count / 2;
#pragma unroll
        for (int i = 0; i < Panels * PANEL_PAIRS; i++)
            pairs[i] = pack_pair<Type>(values[i / PANEL_PAIRS][i % PANEL_PAIRS * 2],
                                       values[i / PANEL_PAIRS][i % PANEL_PAIRS * 2 + 1]);
    }

    // Stores four of a box's pairs. It selects them, because registers take only constant indices.
    template <bool Transpose>
    DEVICE void store_four(uint32_t address, int index, int first) const {
        uint32_t four[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t *pair = &pairs[first + i];
            four[i] =
                either(BOXES > 2 && index & 2,
                       either(BOXES > 3 && index & 1, pair[3 * BOX_PAIRS], pair[2 * BOX_PAIRS]),
                       either(BOXES > 1 && index & 1, pair[BOX_PAIRS], pair[0]));
        }
        store_matrices<Transpose>(address, four);
    }

    static DEVICE uint32_t either(bool first, uint32_t a, uint32_t b) {
        return first ? a : b;
    }

    // Lays a box out as y has it: a line of the box is a row of the sums, or else a column.
    DEVICE void stage(uint32_t box, int index) const {
        int line = lane_id() % 8;
        int rows = static_cast<int>(threadIdx.x / WARP % 4) * 2 + lane_id() / 8 % 2; // in eights
        int cols = lane_id() / 16;
        if (y.transposed == (Axis == Rows::features)) {
            uint32_t first = box + swizzled(8 * rows + line, cols);
#pragma unroll
            for (int i = 0; i < BOX_PAIRS / 4; i++)
                store_four<false>(first ^ i * 32, index, 4 * i);
        } else {
            uint32_t first = box + swizzled(8 * cols + line, rows);
#pragma unroll
            for (int i = 0; i < BOX_PAIRS / 4; i++)
                store_four<true>(first + i * 16 * 128, index, 4 * i);
        }
    }
};
