#include "verify/random.h"

#include "base/tensor.h"
#include "verify/number.h"

#include <math.h>
#include <pthread.h>

/* SplitMix64. */
uint64_t random_bits(struct random *random) {
    uint64_t mixed = random->state += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
}

int64_t random_below(struct random *random, int64_t bound) {
    return (int64_t)(random_bits(random) % (uint64_t)bound);
}

static double open_unit(struct random *random) {
    return ((double)(random_bits(random) >> 11) + 0.5) * 0x1p-53;
}

double random_normal(struct random *random) {
    double radius = sqrt(-2 * log(open_unit(random)));
    return radius * cos(2 * M_PI * open_unit(random));
}

void random_shuffle(struct random *random, int32_t *values, int64_t count) {
    for (int64_t i = count - 1; i > 0; i--) {
        int64_t other = random_below(random, i + 1);
        int32_t value = values[i];
        values[i] = values[other];
        values[other] = value;
    }
}

/* Drawing 16 bits into a pool of normal samples costs far less than drawing a sample. */
static uint16_t pools[2][1 << 16]; /* F16, then BF16 */

static void fill_pools(void) {
    struct random random = {1};
    for (size_t i = 0; i < 1 << 16; i++) {
        double sample = random_normal(&random);
        number_store(&pools[0][i], BSK_F16, sample);
        number_store(&pools[1][i], BSK_BF16, sample);
    }
}

void random_fill(struct random *random, void *data, bsk_dtype dtype, int64_t count,
                 int64_t stride) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (dtype == BSK_F32) {
        for (int64_t i = 0; i < count; i++)
            ((float *)data)[i * stride] = (float)random_normal(random);
        return;
    }
    if (dtype_size(dtype) == 1) { /* any code but E4M3's NaNs */
        for (int64_t i = 0; i < count; i++) {
            uint8_t code = (uint8_t)random_bits(random);
            ((uint8_t *)data)[i * stride] =
                dtype == BSK_E4M3 && code % 128 == 127 ? code - 1 : code;
        }
        return;
    }
    pthread_once(&once, fill_pools);
    const uint16_t *pool = pools[dtype == BSK_BF16];
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++, bits >>= 16) {
        if (i % 4 == 0)
            bits = random_bits(random);
        ((uint16_t *)data)[i * stride] = pool[bits & 0xFFFF];
    }
}
