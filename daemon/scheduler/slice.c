#include "daemon/scheduler/slice.h"

#include <math.h>

enum { LAUNCH_NS = 2000 }; /* what even an empty launch takes */

double slice_least_ns(struct cost cost, bool on_host, const struct speed *speed) {
    double ns = fmax(cost.flops / speed->flops_per_ns, cost.bytes / speed->bytes_per_ns);
    return LAUNCH_NS + ns * (on_host ? speed->host_slowdown : 1);
}

struct slice slice_cut(const struct job *job, const struct speed *speed, int64_t first,
                       double part_ns, int64_t limit_ns) {
    int64_t count = job->parts - first;
    if (job->stops_early)
        return (struct slice){{first, job->parts},
                              (int64_t)fmin((double)count * part_ns, (double)limit_ns)};
    int64_t wave = speed->waves ? max64(job->cost.wave, 1) : 1;
    if ((double)count * part_ns > (double)limit_ns)
        count = min64(count, max64((int64_t)((double)limit_ns / part_ns) / wave, 1) * wave);
    return (struct slice){{first, first + count}, (int64_t)((double)count * part_ns)};
}
