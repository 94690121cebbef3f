/*
 * Weights. A new one travels as a memfd with a copy of each of its tensors, except that the daemon
 * reads values in device memory where they lie.
 */
#include "client/lib/weight.h"

#include "base/clock.h"
#include "base/memfd.h"
#include "base/tensor.h"
#include "client/lib/cuda/allocation.h"
#include "client/lib/direct.h"
#include "client/lib/encode.h"
#include "client/lib/handles.h"
#include "client/lib/loan.h"
#include "client/lib/plan_cache.h"

#include <sys/mman.h>
#include <unistd.h>

enum { TENSOR_ALIGNMENT = 64 };

/* It starts with some padding, because a memfd cannot be empty. */
struct upload_buffer {
    struct arena arena;
    struct {
        const void *data;
        uint64_t offset, bytes;
    } items[6];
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
    upload->bytes += (uint64_t)round_up((int64_t)bytes, TENSOR_ALIGNMENT);
    return true;
}

static bool upload_copy(int fd, char *mapping, uint64_t offset, const char *from, uint64_t bytes,
                        struct error *error) {
    struct allocation allocation;
    if (bytes && allocation_find(from, &allocation))
        return allocation_copy(&allocation, mapping + offset, from, bytes, error);
    return memfd_write(fd, offset, from, bytes, error);
}

static bool upload_send(bsk_client *client, const struct upload_buffer *upload,
                        Wire__CreateWeight *message, bsk_weight *weight, struct error *error) {
    int fd;
    char *copy;
    if (!memfd_allocate(upload->bytes, &fd, &copy, error))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < upload->count; i++)
        ok = upload_copy(fd, copy, upload->items[i].offset, upload->items[i].data,
                         upload->items[i].bytes, error);
    munmap(copy, upload->bytes);
    struct opening opening = {WEIGHT_HANDLE, &REQUEST(CREATE_WEIGHT, create_weight, message), fd,
                              message->model};
    ok = ok && handle_open(client, opening, &weight->id, error);
    close(fd);
    return ok;
}

static bool lend(bsk_client *client, struct upload_buffer *upload, struct loan *loan,
                 const char *name, const bsk_tensor *tensor, Wire__Tensor **message,
                 struct error *error) {
    uint64_t bytes;
    if (encode_tensor(&upload->arena, name, tensor, message, &bytes, error) && bytes &&
        loan_add(client, loan, (struct span){tensor->data, bytes}, *message, error))
        return true;
    return fail(error, BSK_UNSUPPORTED, "%s cannot be lent", name);
}

/* It is lent if there is a loan, and else copied. */
static bool add_optional(bsk_client *client, struct upload_buffer *upload, struct loan *loan,
                         const char *name, const bsk_tensor *tensor, Wire__Tensor **message,
                         struct error *error) {
    return tensor_is_absent(tensor) ||
           (loan ? lend(client, upload, loan, name, tensor, message, error)
                 : upload_add(upload, name, tensor, message, error));
}

/*
 * With a loan, BSK_UNSUPPORTED means that copies might do. The block scales and zero points of U8
 * codes go with them.
 */
static bool send_tensors(bsk_client *client, const bsk_weight_spec *spec,
                         Wire__CreateWeight message, struct loan *loan, bsk_weight *weight,
                         struct error *error) {
    struct upload_buffer upload = {.arena.cap = PROTOCOL_DECODED_BYTES, .bytes = TENSOR_ALIGNMENT};
    Wire__Blocks *blocks = message.blocks;
    struct loan *with_codes = spec->values.dtype == BSK_U8 ? loan : NULL;
    bool ok =
        (loan ? lend(client, &upload, loan, "values", &spec->values, &message.values, error)
              : upload_add(&upload, "values", &spec->values, &message.values, error)) &&
        (!blocks ||
         (upload_add(&upload, "row_offsets", &spec->row_offsets, &blocks->row_offsets, error) &&
          upload_add(&upload, "columns", &spec->columns, &blocks->columns, error))) &&
        add_optional(client, &upload, NULL, "scales", &spec->scales, &message.scales, error) &&
        add_optional(client, &upload, with_codes, "block_scales", &spec->block_scales,
                     &message.block_scales, error) &&
        add_optional(client, &upload, with_codes, "zero_points", &spec->zero_points,
                     &message.zero_points, error) &&
        upload_send(client, &upload, &message, weight, error);
    arena_free(&upload.arena);
    return ok;
}

static bool send_weight(bsk_client *client, const bsk_weight_spec *spec, Wire__CreateWeight message,
                        bsk_weight *weight, struct error *error) {
    if (client->daemon_has_direct && client->info.memory == BSK_MEMORY_DEVICE) {
        struct loan loan = {0};
        bool ok = send_tensors(client, spec, message, &loan, weight, error);
        loan_end(client, &loan);
        if (ok || error->code != BSK_UNSUPPORTED)
            return ok;
    }
    return send_tensors(client, spec, message, NULL, weight, error);
}

bool weight_read_spec(const bsk_weight_spec *given, bsk_weight_spec *spec, struct error *error) {
    return growable_read(GROWABLE(bsk_weight_spec, columns), given, given->size, spec, error);
}

static bool create(bsk_client *client, const bsk_weight_spec *given, bsk_weight *weight,
                   struct error *error) {
    bsk_weight_spec spec;
    if (!weight_read_spec(given, &spec, error) ||
        !check_known_flags(spec.flags,
                           BSK_WEIGHT_SHARED | BSK_WEIGHT_STAYS_SPARSE | BSK_WEIGHT_2_4 |
                               BSK_WEIGHT_PRUNE | BSK_WEIGHT_TRUSTS_USERS | BSK_WEIGHT_ZERO_POINTS |
                               BSK_WEIGHT_STORE_SPARSE | BSK_WEIGHT_STORE_DENSE,
                           error))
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
                                  .has_store_sparse = (spec.flags & BSK_WEIGHT_STORE_SPARSE) != 0,
                                  .store_sparse = true,
                                  .has_store_dense = (spec.flags & BSK_WEIGHT_STORE_DENSE) != 0,
                                  .store_dense = true,
                                  .has_two_of_four = (spec.flags & BSK_WEIGHT_2_4) != 0,
                                  .two_of_four = true,
                                  .has_prune = (spec.flags & BSK_WEIGHT_PRUNE) != 0,
                                  .prune = true,
                                  .has_dtype = spec.dtype != BSK_NO_DTYPE,
                                  .dtype = (Wire__Dtype)spec.dtype,
                                  .has_model = spec.model.id != 0,
                                  .model = spec.model.id,
                                  .has_layer = spec.layer != NULL,
                                  .layer = protocol_bytes(spec.layer),
                                  .has_trusts_users = (spec.flags & BSK_WEIGHT_TRUSTS_USERS) != 0,
                                  .trusts_users = true,
                                  .has_group_size = spec.group_size != 0,
                                  .group_size = spec.group_size,
                                  .has_asymmetric = (spec.flags & BSK_WEIGHT_ZERO_POINTS) != 0,
                                  .asymmetric = true,
                                  .has_shared = true,
                                  .shared = (spec.flags & BSK_WEIGHT_SHARED) != 0};
    return send_weight(client, &spec, message, weight, error);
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
    struct opening opening = {WEIGHT_HANDLE, &REQUEST(OPEN_WEIGHT, open_weight, &message), -1};
    return api_status(client_check(client, error) && REQUIRE(name, error) &&
                      REQUIRE(weight, error) && handle_open(client, opening, &weight->id, error));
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
                                     (reply->block_scaled ? BSK_WEIGHT_BLOCK_SCALED : 0) |
                                     (reply->trusts_users ? BSK_WEIGHT_TRUSTS_USERS : 0) |
                                     (reply->zero_points ? BSK_WEIGHT_ZERO_POINTS : 0) |
                                     (reply->store_sparse ? BSK_WEIGHT_STORE_SPARSE : 0),
                            .group_size = reply->group_size};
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
    if (!client_check(client, error))
        return error->code;
    HOLD_CONNECTION(client);
    plan_cache_forget_weight(client, weight.id);
    if (!direct_retire(client, weight))
        return api_status(handle_close(client, WEIGHT_HANDLE, weight.id, error));
    direct_trim(client);
    return BSK_OK;
}

bsk_status bsk_weight_unload(bsk_client *client, const char *name) {
    struct error *error = api_error();
    Wire__Name message = {MESSAGE(name), .name = protocol_bytes(name)};
    return api_status(client_check(client, error) && REQUIRE(name, error) &&
                      client_call(client, &REQUEST(UNLOAD_WEIGHT, unload_weight, &message), error));
}
