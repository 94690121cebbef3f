// Wrappers for the PTX instructions that every supported card has (sm_80 and later).
#pragma once

#include "kernels/common/matrix.h"

#include <type_traits>

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr int WARPGROUP = 4 * WARP;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

// What a thread loads with one instruction.
template <int Count>
struct alignas(4 * Count) Words {
    uint32_t at[Count];
};

DEVICE int lane_id() {
    return static_cast<int>(threadIdx.x % WARP);
}

// For a warp with no registers to spare. What follows from this, the compiler works out again each
// time, and does not keep.
DEVICE int fresh_thread_id() {
    uint32_t thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    __builtin_assume(thread < 1024);
    return static_cast<int>(thread);
}

// For a value that is the same across the warp, when the compiler cannot know that. It may then
// use uniform registers and branches, as wgmma's descriptors need.
DEVICE int uniform(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

template <class Value>
DEVICE Value *from_lane(Value *pointer, int lane) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only integers can be shuffled.
    return reinterpret_cast<Value *>(
        __shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(pointer), lane));
}

DEVICE int warp_id() {
    return uniform(static_cast<int>(threadIdx.x / WARP));
}

DEVICE float warp_sum(float value) {
    for (int mask = 1; mask < WARP; mask *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, mask);
    return value;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The kernel's dynamic shared memory, aligned as the 128-byte swizzle needs.
template <class Layout>
DEVICE Layout &shared_memory() {
    extern __shared__ __align__(1024) char dynamic_shared[];
    return *reinterpret_cast<Layout *>(dynamic_shared);
}

// Where a row's 16-byte chunk lies in a tile of 128-byte rows, under the 128-byte swizzle.
DEVICE uint32_t swizzled(int row, int chunk) {
    return row * 128 + (chunk ^ (row & 7)) * 16;
}

DEVICE float exp2_fast(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// ---- Programmatic dependent launch (grid::overlaps) ----

DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For what an earlier kernel wrote, if this one has not waited: its L1 may hold older values.
template <class Value>
DEVICE Value load_past_l1(const Value *from) {
    using Bits = std::conditional_t<sizeof(Value) == 16, int4,
                                    std::conditional_t<sizeof(Value) == 8, int2, int>>;
    static_assert(sizeof(Value) == sizeof(Bits));
    Bits bits = __ldcg(reinterpret_cast<const Bits *>(from));
    Value value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// ---- 16-bit floats, as raw bits ----

template <bsk_dtype Type>
DEVICE uint32_t pack_pair(float low, float high) {
    uint32_t pair;
    if constexpr (Type == BSK_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <bsk_dtype Type>
DEVICE float widen(uint16_t half) {
    float value = __uint_as_float(static_cast<uint32_t>(half) << 16);
    if constexpr (Type == BSK_F16)
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

template <bsk_dtype Type>
DEVICE float2 widen_pair(uint32_t pair) {
    return {widen<Type>(static_cast<uint16_t>(pair)),
            widen<Type>(static_cast<uint16_t>(pair >> 16))};
}

// Copies one half of a pair into both. In this form the compiler folds it into multiply_pairs().
DEVICE uint32_t doubled(uint32_t pair, bool high) {
    if (high)
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }"
            : "+r"(pair));
    else
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }"
            : "+r"(pair));
    return pair;
}

constexpr uint32_t MINUS_ZEROS = 0x80008000;

// a * b + c, rounded once.
template <bsk_dtype Type>
DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b, uint32_t c = MINUS_ZEROS) {
    uint32_t result;
    if constexpr (Type == BSK_F16)
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

template <bsk_dtype Type>
DEVICE uint32_t subtract_pairs(uint32_t a, uint32_t b) {
    uint32_t difference;
    if constexpr (Type == BSK_F16)
        asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
    else // sm_80 has no subtraction
        asm("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(difference) : "r"(a), "r"(b), "r"(0xBF80BF80));
    return difference;
}

template <bsk_dtype Type>
DEVICE float load_as(const char *from) {
    if constexpr (Type == BSK_F32)
        return *reinterpret_cast<const float *>(from);
    else
        return widen<Type>(*reinterpret_cast<const uint16_t *>(from));
}

template <bsk_dtype Type>
DEVICE void store_as(char *to, float value) {
    if constexpr (Type == BSK_F32)
        *reinterpret_cast<float *>(to) = value;
    else
        *reinterpret_cast<uint16_t *>(to) = static_cast<uint16_t>(pack_pair<Type>(value, 0));
}

template <bsk_dtype Type>
struct TypeTag {
    static constexpr bsk_dtype type = Type;
};

// Calls `body` with a tag for F16, BF16 or F32, so that a loop inside it is free of the choice.
template <class Body>
DEVICE void with_float_type(bsk_dtype dtype, Body body) {
    if (dtype == BSK_F16)
        body(TypeTag<BSK_F16>{});
    else if (dtype == BSK_BF16)
        body(TypeTag<BSK_BF16>{});
    else
        body(TypeTag<BSK_F32>{});
}

// The same as load_as(), for a kernel that may load before it has waited for the one before it.
template <bsk_dtype Type>
DEVICE float load_as_past_l1(const char *from) {
    if constexpr (Type == BSK_F32)
        return __ldcg(reinterpret_cast<const float *>(from));
    else
        return widen<Type>(__ldcg(reinterpret_cast<const uint16_t *>(from)));
}

template <bool PastL1 = false>
DEVICE float load_float(const matrix &matrix, int batch, int row, int col) {
    float value;
    with_float_type(matrix.dtype, [&](auto tag) {
        const char *from = matrix_at(&matrix, batch, row, col);
        value = PastL1 ? load_as_past_l1<tag.type>(from) : load_as<tag.type>(from);
    });
    return value;
}

// ---- Asynchronous copies ----

DEVICE void prefetch_line(const void *at) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

// Reads the first `bytes` of 16, and writes zeros for the rest.
DEVICE void copy_async(uint32_t to, const void *from, int bytes = 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
}

DEVICE void copy_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending>
DEVICE void copy_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// For a warp that is about to exit.
DEVICE void copy_async_finish() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// ---- Warp-wide matrix instructions ----

// Four 8x8 matrices. Lane l gives the address of row l % 8 of matrix l / 8.
template <bool Transpose>
DEVICE void load_matrices(uint32_t (&m)[4], uint32_t address) {
    if constexpr (Transpose)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(address)
                     : "memory");
}

// Of an 8x8 matrix, in which lane l has elements 2 * (l % 4) and the next of row l / 4.
DEVICE uint32_t transpose_matrix(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// The tensor cores' accumulator type.
template <bsk_dtype Type>
using SumOf = std::conditional_t<Type == BSK_I8, int, float>;

#define MMA_SUMS(kind) kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])
#define MMA_FOUR(m) "r"((m)[0]), "r"((m)[1]), "r"((m)[2]), "r"((m)[3])

// d[0..3] (16x8) += a (16 rows of 32 bytes) * b (8 columns of the same).
template <bsk_dtype Type>
DEVICE void mma(SumOf<Type> *d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(form, kind)                                                                            \
    asm("mma.sync.aligned.m16n8" form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"     \
        : MMA_SUMS(kind)                                                                           \
        : MMA_FOUR(a), "r"(b0), "r"(b1))
    if constexpr (Type == BSK_F16)
        MMA("k16.row.col.f32.f16.f16.f32", "+f");
    else if constexpr (Type == BSK_BF16)
        MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
    else
        MMA("k32.row.col.s32.s8.s8.s32", "+r");
#undef MMA
}

// The same, twice as deep, where `a` has the kept elements of a 2:4 matrix and `places` is its
// sparsity metadata. With 16-bit types, `Pair` (PTX's sparsity selector) says which two of each
// four lanes supply the metadata.
template <bsk_dtype Type, int Pair>
DEVICE void mma_sparse(SumOf<Type> *d, const uint32_t (&a)[4], uint32_t places,
                       const uint32_t (&b)[4]) {
#define MMA(form, kind)                                                                            \
    asm("mma.sp::ordered_metadata.sync.aligned.m16n8" form                                         \
        " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, %13;"                 \
        : MMA_SUMS(kind)                                                                           \
        : MMA_FOUR(a), MMA_FOUR(b), "r"(places), "n"(Pair))
    if constexpr (Type == BSK_F16)
        MMA("k32.row.col.f32.f16.f16.f32", "+f");
    else if constexpr (Type == BSK_BF16)
        MMA("k32.row.col.f32.bf16.bf16.f32", "+f");
    else
        MMA("k64.row.col.s32.s8.s8.s32", "+r");
#undef MMA
}
