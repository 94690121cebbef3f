/* Works on several items at once, with the outcome of working on them one after another. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct pipeline {
    void *context;
    size_t count;

    /* These two run on any thread, for several items at once. */
    int64_t (*bytes)(void *context, size_t item); /* of the input that it holds in memory */
    bool (*prepare)(void *context, size_t item, struct error *error);

    /* Each prepared item goes to one of these, on the caller's thread and in the items' order. */
    bool (*commit)(void *context, size_t item, struct error *error);
    void (*discard)(void *context, size_t item);
};

/*
 * Commits every item, or stops at the first that fails. It shows a progress bar.
 *
 * An item may fail only because others took the memory or quota that it needs. So after a failure,
 * the later items are discarded, and the work goes on from the failed item, one at a time.
 */
bool pipeline_run(const struct pipeline *pipeline, struct error *error);
