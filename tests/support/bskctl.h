/* Asks bskctl for JSON. */
#pragma once

#include "tests/support/check.h"

#include <jansson.h>

/* Asserts success. The answer lives until the next call. */
json_t *ask(const char *command);

#define assert_unpacks(json, ...)                                                                  \
    do {                                                                                           \
        json_error_t mismatch;                                                                     \
        if (json_unpack_ex(json, &mismatch, 0, __VA_ARGS__))                                       \
            fail_test("%s", mismatch.text);                                                        \
    } while (0)
