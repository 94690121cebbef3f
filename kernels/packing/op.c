#include "kernels/packing/op.h"

#include "kernels/packing/cpu.h"
#include "kernels/packing/kernel.h"

enum { WAVE_RUNS = MULTIPROCESSORS * 8192 }; /* some tens of microseconds of a large card */

static void run_cpu(const struct launch *launch, struct kernel_status *status) {
    const struct pack_pass *pass = job_parameters(launch->jobs[0]);
    (void)status;
    for (int64_t index = launch->parts.begin; index < launch->parts.end; index++) {
        struct pack_part part = pack_part_of(pass, index);
        if (pass->scans)
            pack_scan_part(pass, &part);
        else
            pack_fill_part(pass, &part, pass->weight + part.at);
    }
}

const struct op pack_op = {.label = "bsk pack",
                           .run_cpu = run_cpu,
                           WITH_CUDA(.launch = pack_launch, .kernels = KERNEL_SETS(&pack_kernels))};

/* The cost is that of whole parts, whose elements are read, and by the fill written. */
struct job pack_job(const struct pack_pass *pass) {
    int runs = pack_part_runs(pass);
    int read = runs * QUANTISED_RUN * dtype_size(pass->values.dtype);
    int written = pass->tile_bytes ? 2 * pass->tile_bytes : K_TILE_BYTES;
    struct job job = {.op = &pack_op,
                      .parts = pass->parts,
                      .cost = {.bytes = (double)pass->parts * (read + (pass->scans ? 0 : written)),
                               .wave = WAVE_RUNS / runs}};
    JOB_SET_PARAMETERS(&job, *pass);
    return job;
}
