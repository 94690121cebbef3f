#include "verify/number.h"

#include "base/tensor.h"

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
    double ulps = nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    double code = ldexp(exponent + bias(format) - 1, format.fraction_bits) + ulps;
    return sign | (uint32_t)fmin(code, infinity);
}

static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

/* E4M3 has no infinities, so it is the lower part of a format with a fifth exponent bit. */
static const struct float_format e5m3 = {5, 3};

double e4m3_decode(uint8_t code) {
    double magnitude = (code & 0x7F) == 0x7F ? NAN : number_decode(e5m3, code & 0x7FU) * 256;
    return code >> 7 ? -magnitude : magnitude;
}

uint8_t e4m3_encode(double value) {
    return (uint8_t)((signbit(value) ? 0x80 : 0) |
                     number_encode(e5m3, fmin(fabs(value), 448) / 256));
}

double e2m1_decode(uint8_t code) {
    return code < 8 ? e2m1[code] : -e2m1[code - 8];
}

uint8_t e2m1_encode(double value) {
    uint8_t best = 0;
    for (uint8_t code = 1; code < 8; code++) {
        double gain = fabs(e2m1[best] - fabs(value)) - fabs(e2m1[code] - fabs(value));
        best = gain > 0 || (gain == 0 && code % 2 == 0) ? code : best;
    }
    return (uint8_t)(best | (signbit(value) ? 8 : 0));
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
static float bytes[2][1 << 8];   /* E4M3, then I8 */

static void tabulate(void) {
    for (uint32_t bits = 0; bits < 1 << 16; bits++) {
        halves[0][bits] = (float)number_decode(number_format(BSK_F16), bits);
        halves[1][bits] = (float)number_decode(number_format(BSK_BF16), bits);
    }
    for (int bits = 0; bits < 1 << 8; bits++) {
        bytes[0][bits] = (float)e4m3_decode((uint8_t)bits);
        bytes[1][bits] = (float)(bits < 128 ? bits : bits - 256);
    }
}

const float *number_table(bsk_dtype dtype) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, tabulate);
    return dtype_is_8_bit(dtype) ? bytes[dtype == BSK_I8] : halves[dtype == BSK_BF16];
}

double number_load(const void *from, bsk_dtype dtype) {
    switch (dtype) {
    case BSK_F32: return *(const float *)from;
    case BSK_I32: return *(const int32_t *)from;
    case BSK_I64: return (double)*(const int64_t *)from;
    case BSK_U8: return *(const uint8_t *)from;
    case BSK_E4M3:
    case BSK_I8: return number_table(dtype)[*(const uint8_t *)from];
    default: return number_table(dtype)[*(const uint16_t *)from];
    }
}

void number_store(void *to, bsk_dtype dtype, double value) {
    switch (dtype) {
    case BSK_F32: *(float *)to = (float)value; break;
    case BSK_I32: *(int32_t *)to = (int32_t)value; break;
    case BSK_I64: *(int64_t *)to = (int64_t)value; break;
    case BSK_U8: *(uint8_t *)to = (uint8_t)value; break;
    case BSK_E4M3: *(uint8_t *)to = e4m3_encode(value); break;
    case BSK_I8: *(int8_t *)to = (int8_t)nearbyint(fmax(-128, fmin(value, 127))); break;
    default: *(uint16_t *)to = (uint16_t)number_encode(number_format(dtype), value);
    }
}
