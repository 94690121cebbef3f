// Wrappers for Hopper's PTX instructions: register reallocation, clusters and bulk copies (TMA).
#pragma once

#include "kernels/common/barrier.cuh"
#include "kernels/common/limits.h"

#include <cuda.h>

// ---- Register reallocation, for warp specialisation ----

template <int Registers>
DEVICE void registers_shrink() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
DEVICE void registers_grow() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// True for one lane of the warp, which must be together. The compiler then knows that it is alone.
DEVICE bool is_elected() {
    int elected;
    asm volatile("{ .reg .pred p; elect.sync _ | p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// ---- Clusters ----

// The same variable. In a cluster its address takes a slow instruction, which the compiler would
// otherwise repeat in every loop.
template <class Variable>
DEVICE Variable &pinned(Variable &shared) {
    int address = uniform(static_cast<int>(shared_address(&shared)));
    return *static_cast<Variable *>(__cvta_shared_to_generic(static_cast<uint32_t>(address)));
}

// A barrier for the whole cluster. It does not make this thread's stores visible.
DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The same barrier, but each thread's earlier stores to its own shared memory are visible to all
// after it. A full release would take far longer.
DEVICE void cluster_share() {
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    cluster_sync();
}

// The address of the same shared variable in another block of the cluster.
DEVICE uint32_t peer_address(const void *variable, int rank) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(variable)), "r"(rank));
    return address;
}

DEVICE float4 load_from(int rank, const float4 &variable) {
    float4 value;
    asm volatile("ld.shared::cluster.v4.f32 {%0,%1,%2,%3}, [%4];"
                 : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
                 : "r"(peer_address(&variable, rank)));
    return value;
}

DEVICE void arrive_at(Barrier &barrier, int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer_address(&barrier, rank))
                 : "memory");
}

// After Barrier::init(): makes the barriers visible to the whole cluster and to its copy engines.
DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    __syncthreads();
    cluster_sync();
}

// Writes 16 bytes into a block of the cluster, and arrives at that block's `barrier` with them.
DEVICE void send_to(int rank, void *variable, Barrier &barrier, int4 value) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%1], 16;\n"
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
                 "[%0], {%2,%3,%4,%5}, [%1];" ::"r"(peer_address(variable, rank)),
                 "r"(peer_address(&barrier, rank)), "r"(value.x), "r"(value.y), "r"(value.z),
                 "r"(value.w)
                 : "memory");
}

// ---- Bulk copies ----

// A copy's L2 eviction policy: evict-normal or evict-first.
enum class Keep : uint64_t { usual = 0x1000000000000000, least = 0x12F0000000000000 };

// Arrives, and makes the phase wait for copies of this many bytes too.
DEVICE void arrive_expecting(Barrier &barrier, int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
        "r"(bytes)
        : "memory");
}

// Orders this thread's ordinary writes to shared memory before reads by TMA or wgmma.
DEVICE void fence_async_reads() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void bulk_load(void *to, const void *from, int bytes, Barrier &barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&barrier))
                 : "memory");
}

// Copies to the same place, and signals the same barrier, in each block that `ranks` has a bit for.
DEVICE void bulk_multicast(void *to, const void *from, int bytes, Barrier &barrier,
                           uint16_t ranks) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&barrier)), "h"(ranks)
                 : "memory");
}

// Loads one box of a tensor map. What lies outside the tensor reads as zero.
DEVICE void box_load(void *to, const CUtensorMap &map, int3 at, Barrier &barrier,
                     Keep keep = Keep::usual) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2,%3,%4}], [%5], %6;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&barrier)),
                 "l"(static_cast<uint64_t>(keep))
                 : "memory");
}

DEVICE void box_multicast(void *to, const CUtensorMap &map, int3 at, Barrier &barrier,
                          uint16_t ranks, Keep keep = Keep::usual) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2,%3,%4}], [%5], %6, %7;" ::"r"(
                     shared_address(to)),
                 "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&barrier)),
                 "h"(ranks), "l"(static_cast<uint64_t>(keep))
                 : "memory");
}

// Stores one box, clipped to the tensor, and commits it as a bulk group of its own.
DEVICE void box_store(const CUtensorMap &map, int3 at, const void *from) {

    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint "
                 "[%0, {%1,%2,%3}], [%4], %5;\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(from)),
                 "l"(static_cast<uint64_t>(Keep::least))
                 : "memory");
}

// Waits until at most `Pending` of this thread's stores still read shared memory.
template <int Pending>
DEVICE void box_stores_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

DEVICE void map_prefetch(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// The inverse of load_matrices().
template <bool Transpose>
DEVICE void store_matrices(uint32_t address, const uint32_t *m) {
    if constexpr (Transpose)
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
            "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
            : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
                     "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
                     : "memory");
}
