// Hopper's warpgroup matrix instruction: d (64 x N, FP32) += a (64 x 16) * b (16 x N).
//
// A thread holds N / 2 sums. With w its warp in the warpgroup, g = lane / 4 and q = lane % 4,
// d[4j + 2h + e] is row 16w + 8h + g, column 8j + 2q + e.
#pragma once

#include "kernels/common/sm90.cuh"

// Which axis of an operand is contiguous in shared memory: the summed one, or the other.
enum class Major { k, mn };

// An operand in shared memory, in swizzled tiles of 128-byte rows.
template <Major Axis>
struct Operand {
    uint32_t low, high; // of its descriptor. Only `low` varies, so no 64-bit arithmetic is needed

    // Major::mn only: `panel_bytes` is the distance from one 64 values of m or n to the next.
    DEVICE explicit Operand(const void *tile, uint32_t panel_bytes = 16) {
        constexpr uint32_t eight_rows = 1024 / 16;
        constexpr uint32_t swizzle_128 = 1 << 30;
        low = (shared_address(tile) & 0x3FFFF) / 16 | panel_bytes / 16 << 16;
        high = eight_rows | swizzle_128;
    }

    // One step of k, stored as [rows / 8][2 halves of k][8 rows] chunks of 16 bytes.
    static DEVICE Operand unswizzled(const void *chunks) {
        Operand plain(chunks, 128);
        plain.high = 256 / 16;
        return plain;
    }

    DEVICE uint64_t descriptor() const {
        uint64_t both;
        asm volatile("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "r"(high));
        return both;
    }

    // The operand that starts `bytes` further on.
    DEVICE Operand operator+(uint32_t bytes) const {
        Operand moved = *this;
        moved.low += bytes / 16;
        return moved;
    }

    // The operand for the `step`th 16 values of k.
    DEVICE Operand at_step(int step) const {
        return *this + step * (Axis == Major::k ? 32 : 16 * 128);
    }
};

// Before a group of wgmmas: their registers are ready.
DEVICE void wgmma_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of `d` across this point: it cannot see that wgmma is
// asynchronous.
DEVICE void pin(float &value) {
    asm volatile("" : "+f"(value)::"memory");
}

template <class Element, int Count>
DEVICE void pin(Element (&d)[Count]) {
#pragma unroll
    for (Element &element : d)
        pin(element);
}

// clang-format off
#define WGMMA_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define WGMMA_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WGMMA_NAMES_16 WGMMA_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_NAMES_32 WGMMA_NAMES_8 ",%8,%9" WGMMA_TEN(1) WGMMA_TEN(2) ",%30,%31"
#define WGMMA_NAMES_64 WGMMA_NAMES_8 ",%8,%9" WGMMA_TEN(1) WGMMA_TEN(2) WGMMA_TEN(3) WGMMA_TEN(4)      \
    WGMMA_TEN(5) ",%60,%61,%62,%63"
#define WGMMA_NAMES_128 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" WGMMA_TEN(1) WGMMA_TEN(2) WGMMA_TEN(3)     \
    WGMMA_TEN(4) WGMMA_TEN(5) WGMMA_TEN(6) WGMMA_TEN(7) WGMMA_TEN(8) WGMMA_TEN(9) WGMMA_TEN(10)    \
    WGMMA_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"

#define WGMMA_SUMS_4(i) "+f"(d[(i)]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_SUMS_8(i) WGMMA_SUMS_4(i), WGMMA_SUMS_4((i) + 4)
#define WGMMA_SUMS_16(i) WGMMA_SUMS_8(i), WGMMA_SUMS_8((i) + 8)
#define WGMMA_SUMS_32(i) WGMMA_SUMS_16(i), WGMMA_SUMS_16((i) + 16)
#define WGMMA_SUMS_64(i) WGMMA_SUMS_32(i), WGMMA_SUMS_32((i) + 32)
#define WGMMA_SUMS_128(i) WGMMA_SUMS_64(i), WGMMA_SUMS_64((i) + 64)

// `i0` and on number the operands that follow the sums.
#define WGMMA_SHARED(type, n, count, i0, i1, i2, i3, i4)                                           \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #i0 ", 0;\n"                               \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" WGMMA_NAMES_##count "}, %" #i1 ", %" #i2 ", add, 1, 1, %" #i3 ", %" #i4 "; }"\
                 : WGMMA_SUMS_##count(0)                                                           \
                 : "r"(static_cast<int>(add)), "l"(a.descriptor()), "l"(b.descriptor()),               \
                   "n"(static_cast<int>(A)), "n"(static_cast<int>(B)))

// Without `add`, d = a * b.
#define WGMMA_DEFINE(n, count, ...)                                                                \
    template <bsk_dtype Type, Major A, Major B>                                                    \
    DEVICE void wgmma(float (&d)[count], Operand<A> a, Operand<B> b, bool add) {                   \
        if constexpr (Type == BSK_F16)                                                             \
            WGMMA_SHARED("f16", n, count, __VA_ARGS__);                                            \
        else                                                                                       \
            WGMMA_SHARED("bf16", n, count, __VA_ARGS__);                                           \
    }

WGMMA_DEFINE(16, 8, 8, 9, 10, 11, 12)
WGMMA_DEFINE(32, 16, 16, 17, 18, 19, 20)
WGMMA_DEFINE(64, 32, 32, 33, 34, 35, 36)
WGMMA_DEFINE(128, 64, 64, 65, 66, 67, 68)
WGMMA_DEFINE(256, 128, 128, 129, 130, 131, 132)

#define WGMMA_REGISTERS(type)                                                                      \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %32, 0;\n"                                    \
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                       \
                 " {" WGMMA_NAMES_32 "}, {%33,%34,%35,%36}, %37, add, 1, 1, 0; }"                  \
                 : WGMMA_SUMS_32(0)                                                                \
                 : "r"(static_cast<int>(add)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),         \
                   "l"(b.descriptor()))

// With `a` in registers, as load_matrices() leaves it.
template <bsk_dtype Type>
DEVICE void wgmma(float (&d)[32], const uint32_t (&a)[4], Operand<Major::k> b, bool add) {
    if constexpr (Type == BSK_F16)
        WGMMA_REGISTERS("f16");
    else
        WGMMA_REGISTERS("bf16");
}
// clang-format on
