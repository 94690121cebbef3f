/* What a backend does for kept weights: it maps exported memory again, and takes its checksum. */
#include "kernels/device/checksum.h"
#include "kernels/device/open.h"
#include "tests/support/backend.h"
#include "tests/support/check.h"

#include <stdlib.h>

enum { BYTES = 130 << 20, KEY = 0x5EED }; /* more than one launch takes */

static const char *selection;

TEST(imported_memory_has_the_checksum_that_the_host_finds) {
    struct device_list list;
    struct memory first = {0};
    struct memory again = {0};
    uint64_t *words = malloc(BYTES);
    assert_non_null(words);
    for (size_t i = 0; i < BYTES / sizeof *words; i++)
        words[i] = checksum_term(0, i, 1);
    assert_works(backend_open(selection, false, &list, &error));
    struct backend_device *device = list.devices[0];
    const struct backend *backend = device->backend;
    assert_works(backend->allocate_exported(device, BYTES, BYTES, &first, &error));
    assert_works(backend->upload(device, first.data, words, BYTES, &error));
    assert_works(backend->import_exported(device, first.fd, BYTES, &again, &error));
    assert_works(backend->release(device, &first, &error));

    const uint64_t sizes[] = {CHECKSUM_UNIT, 4096 + CHECKSUM_UNIT, BYTES - CHECKSUM_UNIT};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint64_t sum;
        assert_works(
            backend->checksum(device, again.data + CHECKSUM_UNIT, sizes[i], KEY, &sum, &error));
        assert_int_equal(sum, checksum_on_host((char *)words + CHECKSUM_UNIT, sizes[i], KEY));
    }
    assert_works(backend->release(device, &again, &error));
    backend_close_all(&list);
    free(words);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    selection = strcmp(argv[1], "cpu") ? "0" : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(imported_memory_has_the_checksum_that_the_host_finds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
