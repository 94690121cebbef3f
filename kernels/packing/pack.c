#include "kernels/packing/pack.h"

#include "kernels/packing/cpu.h"
#include "kernels/packing/sparse/scattered.h"
#include "kernels/packing/trailer.h"

#include <stdlib.h>

static bool scan(const struct pack_plan *plan, struct pack_pass *pass, struct error *error) {
    for (int64_t index = 0; index < pass->parts; index++) {
        struct pack_part part = pack_part_of(pass, index);
        pack_scan_part(pass, &part);
    }
    pack_pass_end_scan(pass);
    return bad_values_report(pass->bad, plan->source, error);
}

static bool fill(const struct pack_plan *plan, const struct pack_pass *pass, struct writer *writer,
                 struct error *error) {
    if (plan->packed.form.scattered)
        return scattered_write(plan, pass, writer, error);
    for (int64_t index = 0; index < pass->parts; index++) {
        struct pack_part part = pack_part_of(pass, index);
        uint8_t *to = writer_claim(writer, (size_t)part.bytes, error);
        if (!to)
            return false;
        pack_fill_part(pass, &part, to);
    }
    return true;
}

bool pack_on_host(const struct pack_plan *plan, struct weight_sink *sink, struct error *error) {
    struct writer writer;
    struct pack_pass pass = pack_pass_first(plan);
    pass.bad = &(struct bad_values){0};
    pass.extents = calloc(1, pack_plan_extents_bytes(plan) + 1);
    if (!pass.extents)
        return fail_no_memory(error);
    bool ok = writer_create(sink, plan->packed.bytes, &writer, error) &&
              (!pass.scans || scan(plan, &pass, error)) && fill(plan, &pass, &writer, error) &&
              bad_values_report(pass.bad, plan->source, error) &&
              trailer_write(plan, pass.extents, &writer, error);
    writer_free(&writer);
    free(pass.extents);
    return ok;
}

bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error) {
    struct pack_plan plan;
    bool ok = pack_plan_create(source, &plan, error) &&
              sink->reserve(sink, plan.packed.bytes, error) && pack_on_host(&plan, sink, error);
    *packed = plan.packed;
    pack_plan_free(&plan);
    return ok;
}
