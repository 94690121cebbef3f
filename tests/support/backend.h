/* The backend that the test program's argument names. */
#pragma once

#include <stdbool.h>

enum { EXIT_SKIPPED = 77 };

/*
 * Reads "cpu", "cuda" or "portable", then an optional pattern of tests to run. Exits with ctest's
 * "skipped" if the backend needs a GPU and there is none.
 */
void choose_backend(int argc, char **argv);
bool backend_is_gpu(void);
const char *backend_name(void);
