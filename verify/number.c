#include "verify/number.h"

#include <math.h>
#include <pthread.h>

static int bias(struct float_format format) {
    return (1 << (format.exponent_bits - 1)) - 1;
}

double number_decode(struct float_format format, uint32_t bits) {
    uint32_t one = 1U << format.fraction_bits;
    int top = (1 << format.exponent_bits) - 1;
    int exponent = (int)(bits >> format.fraction_bits) & top;
    uint32_t fraction = bits % one;
    double sign = bits >> (format.exponent_bits + format.fraction_bits) & 1 ? -1 : 1;
    if (exponent == top)
        return fraction ? NAN : sign * INFINITY;
    return sign * ldexp(exponent ? one + fraction : fraction,
                        (exponent ? exponent : 1) - bias(format) - format.fraction_bits);
}

/* The exponent of the binade that holds `value`. Subnormals share the lowest normal one's. */
static int binade(struct float_format format, double value) {
    int lowest = 1 - bias(format);
    return value != 0 && ilogb(value) > lowest ? ilogb(value) : lowest;
}

uint32_t number_encode(struct float_format format, double value) {
    uint32_t sign = signbit(value) ? 1U << (format.exponent_bits + format.fraction_bits) : 0;
    uint32_t infinity = ((1U << format.exponent_bits) - 1) << format.fraction_bits;
    if (!isfinite(value))
        return sign | infinity | (isnan(value) ? 1U << (format.fraction_bits - 1) : 0);
    int exponent = binade(format, value);
    double steps = nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    double code = ldexp(exponent + bias(format) - 1, format.fraction_bits) + steps;
    return sign | (uint32_t)fmin(code, infinity);
}

struct float_format number_format(bsk_dtype dtype) {
    return (struct float_format){dtype == BSK_F16 ? 5 : 8, dtype == BSK_F16    ? 10
                                                           : dtype == BSK_BF16 ? 7
                                                                               : 23};
}

double number_rounding(bsk_dtype dtype, double value) {
    struct float_format format = number_format(dtype);
    return ldexp(0.5, binade(format, value) - format.fraction_bits);
}

static float halves[2][1 << 16]; /* F16, then BF16 */

static void tabulate_halves(void) {
    for (uint32_t bits = 0; bits < 1 << 16; bits++) {
        halves[0][bits] = (float)number_decode(number_format(BSK_F16), bits);
        halves[1][bits] = (float)number_decode(number_format(BSK_BF16), bits);
    }
}

const float *number_table(bsk_dtype dtype) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, tabulate_halves);
    return halves[dtype == BSK_BF16];
}

double number_load(const void *from, bsk_dtype dtype) {
    switch (dtype) {
    case BSK_F32: return *(const float *)from;
    case BSK_I32: return *(const int32_t *)from;
    case BSK_I64: return (double)*(const int64_t *)from;
    default: return number_table(dtype)[*(const uint16_t *)from];
    }
}

void number_store(void *to, bsk_dtype dtype, double value) {
    switch (dtype) {
    case BSK_F32: *(float *)to = (float)value; break;
    case BSK_I32: *(int32_t *)to = (int32_t)value; break;
    case BSK_I64: *(int64_t *)to = (int64_t)value; break;
    default: *(uint16_t *)to = (uint16_t)number_encode(number_format(dtype), value);
    }
}
