#include "kernels/packing/device.h"

#include "kernels/packing/trailer.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ALIGNMENT = 256 };

/* The arrays in the workspace, in order. Each starts as a copy of one on the host. */
enum {
    BAD,
    EXTENTS,
    K_TILES,
    K_TILE_GROUPS,
    OFFSETS,
    BLOCKS,
    VALUES,
    BLOCK_SCALES,
    ZERO_POINTS,
    ARRAYS
};

struct workspace {
    struct array {
        const void *from;
        size_t bytes;
        uint64_t at;
    } arrays[ARRAYS];
    uint64_t bytes;
};

static struct array array_of(const bsk_tensor *tensor) {
    return (struct array){tensor->data, tensor_extent(tensor)};
}

/* `extents` are on the host, and zeros. */
static struct workspace workspace_for(const struct pack_plan *plan, bool values_are_on_device,
                                      const struct extent *extents) {
    static const struct bad_values none;
    const struct weight_source *source = plan->source;
    const struct bsr_pattern *pattern = &plan->pattern;
    size_t k_tiles = plan->packed.form.dense ? 0 : (size_t)plan->packed.k_tiles;
    struct workspace workspace = {{
        [BAD] = {&none, sizeof none},
        [EXTENTS] = {extents, pack_plan_extents_bytes(plan)},
        [K_TILES] = {plan->layout.k_tiles, k_tiles * sizeof(struct k_tile)},
        [K_TILE_GROUPS] = {plan->layout.k_tile_groups, k_tiles * sizeof(int32_t)},
    }};
    struct array *arrays = workspace.arrays;
    if (source->structure == BSK_BSR) {
        size_t rows = (size_t)(source->batch * pattern->block_rows);
        size_t blocks = (size_t)pattern->offsets[rows];
        arrays[OFFSETS] = (struct array){pattern->offsets, (rows + 1) * sizeof *pattern->offsets};
        arrays[BLOCKS] = (struct array){pattern->blocks, blocks * sizeof *pattern->blocks};
    }
    bool scales_are_on_device = values_are_on_device && source->values.dtype == BSK_U8;
    if (!values_are_on_device)
        arrays[VALUES] = array_of(&source->values);
    if (!scales_are_on_device && format_is_narrow(format_of(source->type.dtype))) {
        arrays[BLOCK_SCALES] = array_of(&source->block_scales);
        arrays[ZERO_POINTS] = array_of(&source->zero_points);
    }
    for (int i = 0; i < ARRAYS; i++) {
        arrays[i].at = workspace.bytes;
        workspace.bytes += (uint64_t)round_up((int64_t)arrays[i].bytes, ALIGNMENT);
    }
    return workspace;
}

uint64_t pack_workspace_bytes(const struct pack_plan *plan, bool values_are_on_device) {
    return workspace_for(plan, values_are_on_device, NULL).bytes;
}

/* Fills the workspace, and points the pass at it. */
static bool upload(const struct workspace *workspace, struct pack_device *device,
                   struct pack_pass *pass, struct error *error) {
    void *copies[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        struct array array = workspace->arrays[i];
        copies[i] = array.bytes ? device->workspace + array.at : NULL;
        if (copies[i] && !device->upload(device, copies[i], array.from, array.bytes, error))
            return false;
    }
    pass->weight = (uint8_t *)device->weight;
    pass->bad = copies[BAD];
    pass->extents = copies[EXTENTS];
    pass->k_tiles = copies[K_TILES];
    pass->k_tile_groups = copies[K_TILE_GROUPS];
    pass->pattern.offsets = copies[OFFSETS];
    pass->pattern.blocks = copies[BLOCKS];
    if (copies[VALUES])
        pass->values.data = copies[VALUES];
    if (copies[BLOCK_SCALES])
        pass->block_scales.data = copies[BLOCK_SCALES];
    if (copies[ZERO_POINTS])
        pass->zero_points.data = copies[ZERO_POINTS];
    return true;
}

static bool run_pass(const struct pack_plan *plan, const struct pack_pass *pass,
                     struct pack_device *device, struct error *error) {
    struct job job = pack_job(pass);
    struct bad_values bad;
    return !job.parts ||
           (device->run(device, &job, error) &&
            device->download(device, &bad, (const char *)pass->bad, sizeof bad, error) &&
            bad_values_report(&bad, plan->source, error));
}

/* Gives the host each row's extent, from which it makes the scales. */
static bool write_elements(const struct pack_plan *plan, struct pack_device *device,
                           struct extent *extents, struct error *error) {
    struct workspace workspace = workspace_for(plan, device->values_are_on_device, extents);
    struct pack_pass pass = pack_pass_first(plan);
    if (!upload(&workspace, device, &pass, error))
        return false;
    if (pass.scans && pass.parts) {
        if (!run_pass(plan, &pass, device, error) ||
            !device->download(device, extents, (const char *)pass.extents,
                              workspace.arrays[EXTENTS].bytes, error))
            return false;
        pack_pass_end_scan(&pass);
    }
    return run_pass(plan, &pass, device, error);
}

struct uploader {
    struct weight_sink sink;
    struct pack_device *device;
    char *to;
};

static bool upload_piece(struct weight_sink *sink, const void *bytes, size_t count,
                         struct error *error) {
    struct uploader *uploader = CONTAINER_OF(sink, struct uploader, sink);
    uploader->to += count;
    return uploader->device->upload(uploader->device, uploader->to - count, bytes, count, error);
}

static bool write_trailer(const struct pack_plan *plan, struct pack_device *device,
                          const struct extent *extents, struct error *error) {
    uint64_t at = plan->packed.k_tiles_at;
    struct uploader uploader = {{.write = upload_piece}, device, device->weight + at};
    struct writer writer;
    bool ok = writer_create(&uploader.sink, plan->packed.bytes - at, &writer, error) &&
              trailer_write(plan, extents, &writer, error);
    writer_free(&writer);
    return ok;
}

bool pack_suits_device(const struct pack_plan *plan, struct error *error) {
    if (plan->packed.form.scattered)
        return fail(error, BSK_UNSUPPORTED,
                    "only the host packs the %s form; give the values in host memory",
                    plan->packed.form.name);
    return plan->pattern.most_repeats <= PACK_DEVICE_MOST_REPEATS ||
           fail(error, BSK_UNSUPPORTED,
                "a block is given %" PRId64 " times, and the limit on a device is %d; add the "
                "repeats up first, or give the values in host memory",
                plan->pattern.most_repeats, PACK_DEVICE_MOST_REPEATS);
}

bool pack_on_device(const struct pack_plan *plan, struct pack_device *device, struct error *error) {
    if (!pack_suits_device(plan, error))
        return false;
    struct extent *extents = calloc(1, pack_plan_extents_bytes(plan) + 1);
    if (!extents)
        return fail_no_memory(error);
    bool ok =
        write_elements(plan, device, extents, error) && write_trailer(plan, device, extents, error);
    free(extents);
    return ok;
}
