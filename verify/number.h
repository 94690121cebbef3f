/* Stored numbers as doubles, worked out from each format's definition rather than by bit tricks. */
#pragma once

#include <bsk/bsk.h>

struct float_format {
    int exponent_bits, fraction_bits;
};

double number_decode(struct float_format format, uint32_t bits);

/* Rounds to nearest, ties to even. Too large a value becomes infinite. */
uint32_t number_encode(struct float_format format, double value);

/* These saturate. */
double e4m3_decode(uint8_t code);
uint8_t e4m3_encode(double value);
double e2m1_decode(uint8_t code);
uint8_t e2m1_encode(double value);

/* For F16, BF16 and F32. */
struct float_format number_format(bsk_dtype dtype);

/* The most that rounding `value` to this type can change it. */
double number_rounding(bsk_dtype dtype, double value);

/* The value of every F16, BF16, E4M3 or I8, by its bits. */
const float *number_table(bsk_dtype dtype);

double number_load(const void *from, bsk_dtype dtype);
void number_store(void *to, bsk_dtype dtype, double value);
