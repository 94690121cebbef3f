// Hopper's warpgroup matrix instruction: d (64 x N) += a * b, over one K block (32 bytes along K).
//
// A thread holds N / 2 sums. With w its warp in the warpgroup, g = lane / 4 and q = lane % 4, d[4j
// + 2h + e] is row 16w + 8h + g, column 8j + 2q + e.
#pragma once

#include "kernels/common/sm90.cuh"

// Which axis of an operand is contiguous in shared memory: K, or else M or N.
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

    // One K block, stored as [rows / 8][2 halves of K][8 rows] chunks of 16 bytes.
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

    // The operand for the `index`th K block.
    DEVICE Operand at_k_block(int index) const {
        return *this + index * (Axis == Major::k ? 32 : 16 * 128);
    }
};

// A 2:4 operand, which covers two K blocks. `places` and `Pair` are as mma_sparse() takes them.
template <int Pair>
struct SparseOperand {
    Operand<Major::k> kept;
    uint32_t places;
};

// Call this before a group of wgmmas, once their registers are ready.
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

DEVICE void pin(int &value) {
    asm volatile("" : "+r"(value)::"memory");
}

DEVICE void pin(uint32_t &value) {
    asm volatile("" : "+r"(value)::"memory");
}

template <class Element, int Count>
DEVICE void pin(Element (&d)[Count]) {
#pragma unroll
    for (Element &element : d)
        pin(element);
}

// Every form of the instruction takes these, and uses those that it needs.
enum class Source { shared, registers, sparse, sparse_registers };

struct WgmmaInputs {
    bool add;
    uint64_t a, b;
    uint32_t held[4], places;
};

// clang-format off
#define WGMMA_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WGMMA_NAMES_16 WGMMA_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_NAMES_24 WGMMA_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define WGMMA_NAMES_32 WGMMA_NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_NAMES_40 WGMMA_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define WGMMA_NAMES_48 WGMMA_NAMES_40 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define WGMMA_NAMES_56 WGMMA_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define WGMMA_NAMES_64 WGMMA_NAMES_56 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_NAMES_72 WGMMA_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define WGMMA_NAMES_80 WGMMA_NAMES_72 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define WGMMA_NAMES_88 WGMMA_NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define WGMMA_NAMES_96 WGMMA_NAMES_88 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define WGMMA_NAMES_104 WGMMA_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define WGMMA_NAMES_112 WGMMA_NAMES_104 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define WGMMA_NAMES_120 WGMMA_NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define WGMMA_NAMES_128 WGMMA_NAMES_120 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define WGMMA_FOUR(kind, i) kind(d[(i)]), kind(d[(i) + 1]), kind(d[(i) + 2]), kind(d[(i) + 3])
#define WGMMA_EIGHT(kind, i) WGMMA_FOUR(kind, i), WGMMA_FOUR(kind, (i) + 4)
#define WGMMA_SUMS_8(kind) WGMMA_EIGHT(kind, 0)
#define WGMMA_SUMS_16(kind) WGMMA_SUMS_8(kind), WGMMA_EIGHT(kind, 8)
#define WGMMA_SUMS_24(kind) WGMMA_SUMS_16(kind), WGMMA_EIGHT(kind, 16)
#define WGMMA_SUMS_32(kind) WGMMA_SUMS_24(kind), WGMMA_EIGHT(kind, 24)
#define WGMMA_SUMS_40(kind) WGMMA_SUMS_32(kind), WGMMA_EIGHT(kind, 32)
#define WGMMA_SUMS_48(kind) WGMMA_SUMS_40(kind), WGMMA_EIGHT(kind, 40)
#define WGMMA_SUMS_56(kind) WGMMA_SUMS_48(kind), WGMMA_EIGHT(kind, 48)
#define WGMMA_SUMS_64(kind) WGMMA_SUMS_56(kind), WGMMA_EIGHT(kind, 56)
#define WGMMA_SUMS_72(kind) WGMMA_SUMS_64(kind), WGMMA_EIGHT(kind, 64)
#define WGMMA_SUMS_80(kind) WGMMA_SUMS_72(kind), WGMMA_EIGHT(kind, 72)
#define WGMMA_SUMS_88(kind) WGMMA_SUMS_80(kind), WGMMA_EIGHT(kind, 80)
#define WGMMA_SUMS_96(kind) WGMMA_SUMS_88(kind), WGMMA_EIGHT(kind, 88)
#define WGMMA_SUMS_104(kind) WGMMA_SUMS_96(kind), WGMMA_EIGHT(kind, 96)
#define WGMMA_SUMS_112(kind) WGMMA_SUMS_104(kind), WGMMA_EIGHT(kind, 104)
#define WGMMA_SUMS_120(kind) WGMMA_SUMS_112(kind), WGMMA_EIGHT(kind, 112)
#define WGMMA_SUMS_128(kind) WGMMA_SUMS_120(kind), WGMMA_EIGHT(kind, 120)

#define WGMMA_CASE(type, source, count, ADD, kind, name, operands)                                 \
    if constexpr (Type == BSK_##type && From == Source::source)                                    \
        asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0;\n"                            \
                     "wgmma.mma_async" name " {" WGMMA_NAMES_##count "}, " operands "; }"          \
                     : WGMMA_SUMS_##count(kind)                                                    \
                     : "r"(static_cast<int>(in.add)), "l"(in.a), "l"(in.b), MMA_FOUR(in.held),     \
                       "r"(in.places), "n"(ForA), "n"(static_cast<int>(B)));

// The capitals number the operands that follow the sums. FOR_A is its Major, or its Pair.
#define WGMMA_HALF(type, name, n, count, ADD, AB, HELD, B_ALONE, PLACES, FOR_A, FOR_B)             \
    WGMMA_CASE(type, shared, count, ADD, "+f", ".sync.aligned.m64n" #n "k16.f32." name "." name,   \
               AB ", add, 1, 1, " FOR_A ", " FOR_B)                                                \
    WGMMA_CASE(type, registers, count, ADD, "+f", ".sync.aligned.m64n" #n "k16.f32." name "." name,\
               HELD ", " B_ALONE ", add, 1, 1, " FOR_B)                                            \
    WGMMA_CASE(type, sparse, count, ADD, "+f", ".sp.sync.aligned.m64n" #n "k32.f32." name "." name,\
               AB ", " PLACES ", " FOR_A ", add, 1, 1, 0, " FOR_B)                            \
    WGMMA_CASE(type, sparse_registers, count, ADD, "+f",                                           \
               ".sp.sync.aligned.m64n" #n "k32.f32." name "." name,                                \
               HELD ", " B_ALONE ", " PLACES ", " FOR_A ", add, 1, 1, " FOR_B)

#define WGMMA_BYTE(type, kind, name, signs, n, count, ADD, AB, HELD, B_ALONE, PLACES, ...)         \
    WGMMA_CASE(type, shared, count, ADD, kind, ".sync.aligned.m64n" #n "k32." name,                \
               AB ", add" signs)                                                                   \
    WGMMA_CASE(type, sparse, count, ADD, kind, ".sp.sync.aligned.m64n" #n "k64." name,             \
               AB ", " PLACES ", 0, add" signs)

#define WGMMA_TYPES(...)                                                                           \
    WGMMA_HALF(F16, "f16", __VA_ARGS__)                                                            \
    WGMMA_HALF(BF16, "bf16", __VA_ARGS__)                                                          \
    WGMMA_BYTE(E4M3, "+f", "f32.e4m3.e4m3", ", 1, 1", __VA_ARGS__)                                 \
    WGMMA_BYTE(I8, "+r", "s32.s8.s8", "", __VA_ARGS__)

#define WGMMA_DEFINE(n, count, a, b, h0, h1, h2, h3, places, for_a, for_b)                         \
    template <bsk_dtype Type, Source From, int ForA, Major B>                                      \
    DEVICE void wgmma_issue(SumOf<Type> (&d)[count], WgmmaInputs in) {                             \
        static_assert(dtype_is_half(Type) || B == Major::k);                                       \
        WGMMA_TYPES(n, count, "%" #count, "%" #a ", %" #b,                                         \
                    "{%" #h0 ",%" #h1 ",%" #h2 ",%" #h3 "}", "%" #b, "%" #places, "%" #for_a,      \
                    "%" #for_b)                                                                    \
    }

WGMMA_DEFINE(16, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17)
WGMMA_DEFINE(32, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25)
WGMMA_DEFINE(64, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41)
WGMMA_DEFINE(80, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49)
WGMMA_DEFINE(96, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57)
WGMMA_DEFINE(128, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73)
WGMMA_DEFINE(160, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89)
WGMMA_DEFINE(192, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105)
WGMMA_DEFINE(256, 128, 129, 130, 131, 132, 133, 134, 135, 136, 137)
// clang-format on

// Without `add`, d = a * b.
template <bsk_dtype Type, class Sums, Major A, Major B>
DEVICE void wgmma(Sums &d, Operand<A> a, Operand<B> b, bool add) {
    wgmma_issue<Type, Source::shared, static_cast<int>(A), B>(
        d, {add, a.descriptor(), b.descriptor()});
}

// With `a` in registers, as load_matrices() leaves it. They must not change until the wgmma ends.
template <bsk_dtype Type, class Sums, Major B>
DEVICE void wgmma(Sums &d, const uint32_t (&a)[4], Operand<B> b, bool add) {
    wgmma_issue<Type, Source::registers, 0, B>(d,
                                               {add, 0, b.descriptor(), {a[0], a[1], a[2], a[3]}});
}

// With a 2:4 `a`. The register that holds its `places` must not change until the wgmma ends.
template <bsk_dtype Type, class Sums, int Pair, Major B>
DEVICE void wgmma(Sums &d, SparseOperand<Pair> a, Operand<B> b, bool add) {
    wgmma_issue<Type, Source::sparse, Pair, B>(
        d, {add, a.kept.descriptor(), b.descriptor(), {}, a.places});
}

// Both at once. `Pair` is as for a SparseOperand.
template <bsk_dtype Type, int Pair, class Sums, Major B>
DEVICE void wgmma_sparse(Sums &d, const uint32_t (&kept)[4], uint32_t places, Operand<B> b) {
    wgmma_issue<Type, Source::sparse_registers, Pair, B>(
        d, {true, 0, b.descriptor(), {kept[0], kept[1], kept[2], kept[3]}, places});
}
