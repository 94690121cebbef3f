/* Weights. A new one travels as a memfd with a copy of each of its tensors. */
#include "client/lib/weight.h"

#include "base/clock.h"
#include "base/memfd.h"
#include "client/lib/cuda/allocation.h"
#include "client/lib/encode.h"
#include "client/lib/plan_cache.h"

#include <sys/mman.h>
#include <unistd.h>

struct upload_buffer {
    struct arena arena;
    struct {
        const void *data;
        uint64_t offset, bytes;
    } items[5];
    size_t count;
    uint64_t bytes;
};

static bool upload_add(struct upload_buffer *upload, const char *name, const bsk_tensor *tensor,
                       Wire__Tensor **message, struct error *error) {
    uint64_t bytes;
    if (!encode_tensor(&upload->arena, name, tensor, message, &bytes, error))
        return false;
    upload->items[upload->count].data = tensor->data;
    upload->items[upload->count].bytes = bytes;
    upload->items[upload->count++].offset = (*message)->offset = upload->bytes;
    upload->bytes += (uint64_t)round_up((int64_t)bytes + 1, 64);
    return true;
}

static bool upload_add_optional(struct upload_buffer *upload, const char *name,
                                const bsk_tensor *tensor, Wire__Tensor **message,
                                struct error *error) {
    return is_absent(tensor) || upload_add(upload, name, tensor, message, error);
}

bool copy_from_anywhere(char *to, const void *from, size_t bytes, struct error *error) {
    struct allocation allocation;
    if (!bytes)
        return true;
    if (allocation_find(from, &allocation))
        return allocation_download(&allocation, to, from, bytes, error);
    memcpy(to, from, bytes);
    return true;
}

static bool upload_send(bsk_client *client, const struct upload_buffer *upload,
                        Wire__CreateWeight *message, bsk_weight *weight, struct error *error) {
    int fd;
    char *copy;
    if (!memfd_allocate(upload->bytes, &fd, &copy, error))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < upload->count; i++)
        ok = copy_from_anywhere(copy + upload->items[i].offset, upload->items[i].data,
                                upload->items[i].bytes, error);
    munmap(copy, upload->bytes);
    ok = ok && client_create(client, &REQUEST(CREATE_WEIGHT, create_weight, message), fd,
                             &weight->id, error);
    close(fd);
    return ok;
}

bool weight_read_spec(const bsk_weight_spec *given, bsk_weight_spec *spec, struct error *error) {
    return growable_read(GROWABLE(bsk_weight_spec, columns), given, given->size, spec, error);
}

static bool create(bsk_client *client, const bsk_weight_spec *given, bsk_weight *weight,
                   struct error *error) {
    bsk_weight_spec spec;
    if (!weight_read_spec(given, &spec, error) ||
        !check_known_flags(
            spec.flags,
            BSK_WEIGHT_SHARED | BSK_WEIGHT_STAYS_SPARSE | BSK_WEIGHT_2_4 | BSK_WEIGHT_PRUNE, error))
        return false;
    bool has_blocks = spec.structure == BSK_BSR || spec.row_offsets.rank || spec.columns.rank;
    Wire__Blocks blocks = {MESSAGE(blocks), .batch = spec.batch, .rows = spec.rows,
                           .cols = spec.cols};
    Wire__CreateWeight message = {MESSAGE(create_weight),
                                  .structure = (Wire__Structure)spec.structure,
                                  .blocks = has_blocks ? &blocks : NULL,
                                  .has_name = spec.name != NULL,
                                  .name = protocol_bytes(spec.name),
                                  .has_stays_sparse = (spec.flags & BSK_WEIGHT_STAYS_SPARSE) != 0,
                                  .stays_sparse = true,
                                  .has_two_of_four = (spec.flags & BSK_WEIGHT_2_4) != 0,
                                  .two_of_four = true,
                                  .has_prune = (spec.flags & BSK_WEIGHT_PRUNE) != 0,
                                  .prune = true,
                                  .has_dtype = spec.dtype != BSK_NO_DTYPE,
                                  .dtype = (Wire__Dtype)spec.dtype,
                                  .has_shared = true,
                                  .shared = (spec.flags & BSK_WEIGHT_SHARED) != 0};
    struct upload_buffer upload = {.arena.cap = PROTOCOL_DECODED_BYTES};
    bool ok = upload_add(&upload, "values", &spec.values, &message.values, error) &&
              (!has_blocks ||
               (upload_add(&upload, "row_offsets", &spec.row_offsets, &blocks.row_offsets, error) &&
                upload_add(&upload, "columns", &spec.columns, &blocks.columns, error))) &&
              upload_add_optional(&upload, "scales", &spec.scales, &message.scales, error) &&
              upload_add_optional(&upload, "block_scales", &spec.block_scales,
                                  &message.block_scales, error) &&
              upload_send(client, &upload, &message, weight, error);
    arena_free(&upload.arena);
    return ok;
}

bsk_status bsk_weight_create(bsk_client *client, const bsk_weight_spec *spec, bsk_weight *weight) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && REQUIRE(spec, error) &&
                      REQUIRE(weight, error) && create(client, spec, weight, error));
}

bsk_status bsk_weight_publish(bsk_client *client, bsk_weight weight, const char *name,
                              uint32_t flags) {
    struct error *error = api_error();
    Wire__PublishWeight message = {MESSAGE(publish_weight), weight.id, protocol_bytes(name),
                                   (flags & BSK_WEIGHT_SHARED) != 0};
    return api_status(
        client_check(client, error) && REQUIRE(name, error) &&
        check_known_flags(flags, BSK_WEIGHT_SHARED, error) &&
        client_call(client, &REQUEST(PUBLISH_WEIGHT, publish_weight, &message), error));
}

bsk_status bsk_weight_open(bsk_client *client, const char *name, bsk_weight *weight) {
    struct error *error = api_error();
    Wire__Name message = {MESSAGE(name), .name = protocol_bytes(name)};
    return api_status(client_check(client, error) && REQUIRE(name, error) &&
                      REQUIRE(weight, error) &&
                      client_create(client, &REQUEST(OPEN_WEIGHT, open_weight, &message), -1,
                                    &weight->id, error));
}

static bool describe(bsk_client *client, bsk_weight weight, bsk_weight_info *info,
                     struct error *error) {
    Wire__Id id = {MESSAGE(id), .id = weight.id};
    struct response response;
    if (!rpc_call(&client->rpc, &REQUEST(DESCRIBE_WEIGHT, describe_weight, &id), -1,
                  WIRE__REPLY__BODY_WEIGHT, NEVER, &response, error))
        return false;
    const Wire__Weight *reply = response.reply->weight;
    bsk_weight_info ours = {.structure = (bsk_structure)reply->structure,
                            .dtype = (bsk_dtype)reply->dtype,
                            .batch = reply->batch,
                            .rows = reply->rows,
                            .cols = reply->cols,
                            .bytes = reply->bytes,
                            .owner = reply->owner,
                            .flags = (reply->shared ? BSK_WEIGHT_SHARED : 0) |
                                     (reply->two_of_four ? BSK_WEIGHT_2_4 : 0) |
                                     (reply->block_scaled ? BSK_WEIGHT_BLOCK_SCALED : 0)};
    response_free(&response);
    return growable_write(GROWABLE(bsk_weight_info, flags), &ours, info, error);
}

bsk_status bsk_weight_get_info(bsk_client *client, bsk_weight weight, bsk_weight_info *info) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && REQUIRE(info, error) &&
                      describe(client, weight, info, error));
}

bsk_status bsk_weight_close(bsk_client *client, bsk_weight weight) {
    struct error *error = api_error();
    Wire__Id id = {MESSAGE(id), .id = weight.id};
    if (!client_check(client, error))
        return error->code;
    plan_cache_forget_weight(client, weight.id);
    return api_status(client_call(client, &REQUEST(CLOSE_WEIGHT, close_weight, &id), error));
}

bsk_status bsk_weight_unload(bsk_client *client, const char *name) {
    struct error *error = api_error();
    Wire__Name message = {MESSAGE(name), .name = protocol_bytes(name)};
    return api_status(client_check(client, error) && REQUIRE(name, error) &&
                      client_call(client, &REQUEST(UNLOAD_WEIGHT, unload_weight, &message), error));
}
