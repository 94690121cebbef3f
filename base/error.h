/*
 * A function that can fail returns false and fills a `struct error`, its last argument:
 *     return fail(error, BSK_INVALID, "x has %d axes", rank);
 */
#pragma once

#include <bsk/types.h>
#include <stdbool.h>

struct error {
    bsk_status code;
    char text[512];
};

__attribute__((format(printf, 3, 4))) void error_set(struct error *error, bsk_status code,
                                                     const char *format, ...);

/* Like error_set(), with errno deciding the code and ending the text. */
__attribute__((format(printf, 2, 3))) void error_set_errno(struct error *error, const char *format,
                                                           ...);

/* Says where an error happened: "job 3: " before its text. */
__attribute__((format(printf, 2, 3))) void error_prefix(struct error *error, const char *format,
                                                        ...);

#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_errno(...) (error_set_errno(__VA_ARGS__), false)
#define fail_within(...) (error_prefix(__VA_ARGS__), false)
#define fail_no_memory(error) fail(error, BSK_NO_MEMORY, "no host memory left")
