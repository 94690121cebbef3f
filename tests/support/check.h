/* cmocka, and assertions that show an error's text when they fail. */
#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#pragma push_macro("fail") /* cmocka has one too; its fail_msg() needs it */
#undef fail
#include <cmocka.h>
#undef fail
#undef fail_msg
#pragma pop_macro("fail")

#define fail_test(...)                                                                             \
    do {                                                                                           \
        print_error(__VA_ARGS__);                                                                  \
        print_error("\n");                                                                         \
        _fail(__FILE__, __LINE__);                                                                 \
        abort();                                                                                   \
    } while (0)

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* For a call that takes `&error` last. */
#define assert_works(call)                                                                         \
    do {                                                                                           \
        struct error error = {0};                                                                  \
        if (!(call))                                                                               \
            fail_test("%s: %s", #call, error.text);                                                \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_test("\"%s\" lacks \"%s\"", text, part);                                          \
    } while (0)

#define assert_fails(call, status, cause)                                                          \
    do {                                                                                           \
        struct error error = {0};                                                                  \
        assert_false(call);                                                                        \
        assert_contains(error.text, cause);                                                        \
        assert_int_equal(error.code, status);                                                      \
    } while (0)

/* These two are for libbsk's calls. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != BSK_OK)                                                                      \
            fail_test("%s: %s", #call, bsk_last_error());                                          \
    } while (0)

#define assert_refused(call, status, cause)                                                        \
    do {                                                                                           \
        bsk_status refusal = (call);                                                               \
        assert_int_not_equal(refusal, BSK_OK);                                                     \
        assert_contains(bsk_last_error(), cause);                                                  \
        assert_int_equal(refusal, status);                                                         \
    } while (0)
