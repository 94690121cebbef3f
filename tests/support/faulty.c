/*
 * Linked around bskd's own backend_open(), this makes faulty_bskd. A GEMM with FATAL_ALPHA loses
 * its device: on a GPU by a real illegal access. One with ENDLESS_ALPHA hangs its launch thread.
 * With $BSK_TEST_WRONG_SUMS set, every product is doubled.
 */
#include "tests/support/faulty.h"
#include "daemon/backend/backend.h"

#include <stdlib.h>
#include <unistd.h>

static const struct backend *sound;

static bool launch_or_fault(struct backend_device *device, const struct launch *launch,
                            struct error *error) {
    struct job job = *launch->jobs[0];
    struct launch changed = *launch;
    changed.jobs[0] = &job;
    while (job.kind == JOB_PACKED && job.gemm.out.alpha == ENDLESS_ALPHA)
        pause();
    if (job.kind == JOB_PACKED && getenv("BSK_TEST_WRONG_SUMS"))
        job.gemm.out.alpha *= 2;
    if (job.kind != JOB_PACKED || job.gemm.out.alpha != FATAL_ALPHA)
        return sound->launch(device, &changed, error);
    if (!strcmp(sound->name, "cpu"))
        return fail(error, BSK_DEVICE_LOST, "device lost: an injected fault");
    job.gemm.out.y.data = NULL;
    return sound->launch(device, &changed, error);
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker chooses these names.
__typeof__(backend_open) __real_backend_open;

bool __wrap_backend_open(const char *selection, bool portable, struct device_list *list,
                         struct error *error) {
    static struct backend faulty;
    if (!__real_backend_open(selection, portable, list, error))
        return false;
    sound = list->devices[0]->backend;
    faulty = *sound;
    faulty.launch = launch_or_fault;
    list->devices[0]->backend = &faulty;
    return true;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)
