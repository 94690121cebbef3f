// Reads and writes a row of a float matrix, a run of neighbouring columns at a time.
#pragma once

#include "kernels/common/ptx.cuh"

constexpr int RUN = 8; // neighbouring columns of one thread

struct Run {
    float values[RUN];

    DEVICE float operator[](int i) const {
        return values[i];
    }

    DEVICE void operator+=(const Run &other) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            values[i] += other[i];
    }
};

// A run as it lies in memory, if it is aligned.
template <bsk_dtype Type>
struct alignas(16) StoredRun {
    uint32_t words[RUN * dtype_size(Type) / 4];

    static DEVICE StoredRun of(const Run &run) {
        StoredRun stored;
#pragma unroll
        for (int i = 0; i < RUN * dtype_size(Type) / 4; i++) {
            if constexpr (Type == BSK_F32)
                stored.words[i] = __float_as_uint(run[i]);
            else
                stored.words[i] = pack_pair<Type>(run[2 * i], run[2 * i + 1]);
        }
        return stored;
    }

    // It goes past the L1, so that a load before the wait for the GEMM leaves no old values there.
    static DEVICE StoredRun load(const matrix &sums, int row, int col) {
        const char *from = sums.data + (row * sums.row_stride + col) * dtype_size(Type);
        StoredRun stored;
#pragma unroll
        for (int i = 0; i < RUN * dtype_size(Type) / 16; i++)
            reinterpret_cast<int4 *>(stored.words)[i] =
                __ldcg(reinterpret_cast<const int4 *>(from) + i);
        return stored;
    }

    DEVICE Run widened() const {
        Run run;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if constexpr (Type == BSK_F32)
                run.values[i] = __uint_as_float(words[i]);
            else
                run.values[i] = widen<Type>(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16));
        }
        return run;
    }
};

// A run that may still be on its way from memory. A thread can have several such loads in flight.
struct FetchedRun {
    alignas(16) uint32_t words[RUN];
    bsk_dtype dtype;

    DEVICE Run widened() const {
        Run run;
        with_float_type(dtype, [&](auto tag) {
            StoredRun<tag.type> stored;
            memcpy(stored.words, words, sizeof stored);
            run = stored.widened();
        });
        return run;
    }
};

// A row with any strides, up to column `end`. Its loads go past the L1.
class Line {
  public:
    DEVICE Line(const matrix &of, int batch, int row, int end)
        : of(of), start(matrix_at(&of, batch, row, 0)), end(end) {
    }

    DEVICE int width() const {
        return end;
    }

    // Zeros past the end.
    DEVICE FetchedRun fetch(int col) const {
        FetchedRun fetched = {{}, of.dtype};
        const char *at = start + col * stride();
        if (is_whole(at, col)) {
            auto *halves = reinterpret_cast<int4 *>(fetched.words);
            halves[0] = __ldcg(reinterpret_cast<const int4 *>(at));
            if (of.dtype == BSK_F32)
                halves[1] = __ldcg(reinterpret_cast<const int4 *>(at) + 1);
        } else if (col < end) {
            fetched.dtype = BSK_F32;
            for_each(col, [&](auto tag, int i, char *element) {
                fetched.words[i] = __float_as_uint(load_as_past_l1<tag.type>(element));
            });
        }
        return fetched;
    }

    DEVICE Run load(int col) const {
        return fetch(col).widened();
    }

    DEVICE void store(int col, const Run &run) const {
        char *at = start + col * stride();
        __builtin_assume(__isGlobal(at));
        if (is_whole(at, col))
            with_float_type(of.dtype, [&](auto tag) {
                *reinterpret_cast<StoredRun<tag.type> *>(at) = StoredRun<tag.type>::of(run);
            });
        else if (col < end)
            for_each(col,
                     [&](auto tag, int i, char *element) { store_as<tag.type>(element, run[i]); });
    }

  private:
    const matrix &of;
    char *start;
    int end;

    DEVICE int64_t stride() const {
        return of.col_stride * dtype_size(of.dtype);
    }

    DEVICE bool is_whole(const char *at, int col) const {
        return of.col_stride == 1 && col + RUN <= end && reinterpret_cast<uintptr_t>(at) % 16 == 0;
    }

    template <class Visit>
    DEVICE void for_each(int col, Visit visit) const {
        with_float_type(of.dtype, [&](auto tag) {
            char *at = start + col * stride();
#pragma unroll
            for (int i = 0; i < RUN; i++, at += stride()) {
                asm volatile("" : "+l"(at)); // or it keeps all of the offsets in registers
                __builtin_assume(__isGlobal(at));
                if (col + i < end)
                    visit(tag, i, at);
            }
        });
    }
};
