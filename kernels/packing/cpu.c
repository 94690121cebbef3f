#include "kernels/packing/cpu.h"

#include "kernels/formats/codecs.h"
#include "kernels/packing/groups.h"

/* Both work on a copy of the pass, which the compiler knows that no store changes. */

__attribute__((flatten)) void pack_scan_part(const struct pack_pass *pass,
                                             const struct pack_part *part) {
    const struct pack_pass copy = *pass;
    const struct codec codec = format_of(pass->type.dtype)->codec();
    for (int run = 0; run < part->runs;) {
        struct run_span span = span_at(&copy, part, run);
        if (codec_is_grouped(&codec))
            grouped_span_scan(&copy, &codec.groups, span);
        else
            span_scan(&copy, span);
        run += span.runs;
    }
}

static inline void fill_with(const struct codec codec, const struct pack_pass *pass,
                             const struct pack_part *part, uint8_t *to) {
    const struct pack_pass copy = *pass;
    for (int run = 0; run < part->runs;) {
        struct run_span span = span_at(&copy, part, run);
        if (codec_is_grouped(&codec))
            grouped_span_fill(&copy, &codec.groups, span, to);
        else
            span_fill(&copy, &codec, span, to);
        run += span.runs;
    }
}

/* Each format has a fill of its own, with its codec inlined. */
#define DEFINE_FILL(name)                                                                          \
    __attribute__((flatten)) static void fill_##name(const struct pack_pass *pass,                 \
                                                     const struct pack_part *part, uint8_t *to) {  \
        fill_with(name##_codec(), pass, part, to);                                                 \
    }
FORMATS(DEFINE_FILL)

void pack_fill_part(const struct pack_pass *pass, const struct pack_part *part, uint8_t *to) {
#define FILL(name) fill_##name,
    static void (*const fills[])(const struct pack_pass *, const struct pack_part *,
                                 uint8_t *) = {FORMATS(FILL)};
    memset(to, 0, (size_t)part->bytes);
    fills[format_index(pass->type.dtype)](pass, part, to);
}
