/*
 * Linked around bskd's own backend_open(), this makes faulty_bskd. A GEMM with FATAL_ALPHA loses
 * its device: on a GPU by a real illegal access. One with ENDLESS_ALPHA hangs its launch thread.
 * With $BSK_TEST_WRONG_SUMS set, every product is doubled.
 */
#include "tests/support/faulty.h"

#include "kernels/device/open.h"
#include "kernels/ops/gemm/gemm.h"
#include "kernels/ops/gemm/signature.h"
#include "kernels/ops/op.h"

#include <stdlib.h>
#include <unistd.h>

static const struct backend *sound;

/* It changes the launch's first run. */
static int launch_or_fault(struct backend_device *device, const struct device_launch *queued,
                           struct error *error) {
    static struct job jobs[SEGMENT_MOST_JOBS];
    struct device_launch changed = *queued;
    changed.launch.jobs[0] =
        memcpy(jobs, queued->launch.jobs[0], (size_t)queued->length * sizeof *jobs);
    for (int i = 0; i < queued->length; i++) {
        struct gemm *gemm = job_parameters(&jobs[i]);
        if (jobs[i].op->signature != &gemm_signature || !gemm->variant)
            continue;
        while (gemm->out.alpha == ENDLESS_ALPHA)
            pause();
        if (getenv("BSK_TEST_WRONG_SUMS"))
            gemm->out.alpha *= 2;
        if (gemm->out.alpha == FATAL_ALPHA && !strcmp(sound->name, "cpu")) {
            error_set(error, BSK_DEVICE_LOST, "device lost: an injected fault");
            return i;
        }
        if (gemm->out.alpha == FATAL_ALPHA)
            gemm->out.y.data = NULL;
    }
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
