#include "tests/support/rowwise.h"

#include "tests/support/check.h"
#include "verify/number.h"

#include <math.h>

void assert_near(const struct guarded_tensor *y, int64_t token, int64_t col, double want) {
    double got = guarded_get(y, 0, 0, token, col);
    double arithmetic = 0x1p-19 * fabs(want);
    if (!(fabs(got - want) <= arithmetic + number_rounding(y->host.dtype, fabs(want) + arithmetic)))
        fail_test("y[%d][%d] is %.9g, not %.9g", (int)token, (int)col, got, want);
}

void assert_normed(const struct guarded_tensor *x, const struct guarded_tensor *gain,
                   const struct guarded_tensor *y, double epsilon) {
    int64_t width = x->host.shape[1];
    for (int64_t token = 0; token < x->host.shape[0]; token++) {
        double squares = 0;
        for (int64_t col = 0; col < width; col++)
            squares += pow(guarded_get(x, 0, 0, token, col), 2);
        for (int64_t col = 0; col < width; col++)
            assert_near(y, token, col,
                        guarded_get(x, 0, 0, token, col) / sqrt(squares / (double)width + epsilon) *
                            (gain->bytes ? guarded_get(gain, 0, 0, 0, col) : 1));
    }
}
