#include "tests/support/backend.h"

#include "tests/support/check.h"

#include <stdio.h>
#include <unistd.h>

static const char *backend = "cpu";

const char *backend_name(void) {
    return backend;
}

bool backend_is_gpu(void) {
    return strcmp(backend, "cpu") != 0;
}

void choose_backend(int argc, char **argv) {
    backend = argc > 1 ? argv[1] : backend;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (backend_is_gpu() && access("/dev/nvidiactl", F_OK)) {
        puts("skipped: this machine has no NVIDIA GPU");
        exit(EXIT_SKIPPED);
    }
}
