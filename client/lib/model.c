#include "client/lib/model.h"

#include "base/clock.h"
#include "base/memfd.h"
#include "client/lib/handles.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

bool model_blame_old_daemon(struct error *error) {
    return error->code == BSK_UNSUPPORTED &&
           fail(error, BSK_UNSUPPORTED,
                "the running daemon is too old to hold models; upgrade bskd and restart it");
}

static bsk_status first_request_status(bool ok, struct error *error) {
    return api_status(ok || model_blame_old_daemon(error));
}

bsk_status bsk_model_create(bsk_client *client, const char *name, uint32_t flags,
                            bsk_model *model) {
    struct error *error = api_error();
    Wire__CreateModel message = {MESSAGE(create_model),
                                 protocol_bytes(name),
                                 (flags & BSK_WEIGHT_SHARED) != 0,
                                 .has_trusts_users = (flags & BSK_WEIGHT_TRUSTS_USERS) != 0,
                                 .trusts_users = true,
                                 .has_exclusive = (flags & BSK_MODEL_EXCLUSIVE) != 0,
                                 .exclusive = true};
    if (!client_check(client, error) || !REQUIRE(name, error) || !REQUIRE(model, error) ||
        !check_known_flags(flags, BSK_WEIGHT_SHARED | BSK_WEIGHT_TRUSTS_USERS | BSK_MODEL_EXCLUSIVE,
                           error))
        return error->code;
    struct opening opening = {MODEL_HANDLE, &REQUEST(CREATE_MODEL, create_model, &message), -1};
    return first_request_status(handle_open(client, opening, &model->id, error), error);
}

bsk_status bsk_model_add_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight weight) {
    struct error *error = api_error();
    Wire__AddToModel message = {MESSAGE(add_to_model), model.id, protocol_bytes(layer), weight.id};
    struct response response;
    if (!client_check(client, error) || !REQUIRE(layer, error) ||
        !rpc_call(&client->rpc, &REQUEST(ADD_TO_MODEL, add_to_model, &message), -1,
                  WIRE__REPLY__BODY__NOT_SET, NEVER, &response, error))
        return error->code;
    handle_set_subject(client, weight.id, response.reply->subject);
    response_free(&response);
    return BSK_OK;
}

bsk_status bsk_model_add_file(bsk_client *client, bsk_model model, const char *name,
                              const void *data, size_t bytes) {
    struct error *error = api_error();
    Wire__ModelFile message = {MESSAGE(model_file), model.id, protocol_bytes(name)};
    int fd;
    if (!client_check(client, error) || !REQUIRE(name, error) || (bytes && !REQUIRE(data, error)) ||
        !protocol_check_file_bytes(bytes, error) || !memfd_copy(data, bytes, &fd, error))
        return error->code;
    bool ok = rpc_call(&client->rpc, &REQUEST(ADD_FILE, add_file, &message), fd,
                       WIRE__REPLY__BODY__NOT_SET, NEVER, NULL, error);
    close(fd);
    return api_status(ok);
}

bsk_status bsk_model_publish(bsk_client *client, bsk_model model) {
    struct error *error = api_error();
    Wire__Id id = {MESSAGE(id), .id = model.id};
    return api_status(client_check(client, error) &&
                      client_call(client, &REQUEST(PUBLISH_MODEL, publish_model, &id), error));
}

/* `version` is NULL for the current one. */
static bsk_status open_model(bsk_client *client, const char *name, const uint64_t *version,
                             bsk_model *model) {
    struct error *error = api_error();
    Wire__OpenModel message = {MESSAGE(open_model), protocol_bytes(name), version != NULL,
                               version ? *version : 0};
    struct opening opening = {MODEL_HANDLE, &REQUEST(OPEN_MODEL, open_model, &message), -1};
    return first_request_status(client_check(client, error) && REQUIRE(name, error) &&
                                    REQUIRE(model, error) &&
                                    handle_open(client, opening, &model->id, error),
                                error);
}

bsk_status bsk_model_open(bsk_client *client, const char *name, bsk_model *model) {
    return open_model(client, name, NULL, model);
}

bsk_status bsk_model_open_version(bsk_client *client, const char *name, uint64_t version,
                                  bsk_model *model) {
    return open_model(client, name, &version, model);
}

bsk_status bsk_model_get_info(bsk_client *client, bsk_model model, bsk_model_info *info) {
    struct error *error = api_error();
    Wire__Id id = {MESSAGE(id), .id = model.id};
    struct response response;
    if (!client_check(client, error) || !REQUIRE(info, error) ||
        !rpc_call(&client->rpc, &REQUEST(DESCRIBE_MODEL, describe_model, &id), -1,
                  WIRE__REPLY__BODY_MODEL, NEVER, &response, error))
        return error->code;
    const Wire__Model *reply = response.reply->model;
    bsk_model_info ours = {.version = reply->version,
                           .owner = reply->owner,
                           .flags = (reply->shared ? BSK_WEIGHT_SHARED : 0) |
                                    (reply->trusts_users ? BSK_WEIGHT_TRUSTS_USERS : 0),
                           .weights = reply->weights,
                           .weight_bytes = reply->weight_bytes,
                           .file_bytes = reply->file_bytes,
                           .id = reply->id};
    response_free(&response);
    return api_status(growable_write(GROWABLE(bsk_model_info, id), &ours, info, error));
}

bsk_status bsk_model_get_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight *weight) {
    struct error *error = api_error();
    Wire__Layer message = {MESSAGE(layer), model.id, protocol_bytes(layer)};
    struct opening opening = {WEIGHT_HANDLE, &REQUEST(OPEN_LAYER, open_layer, &message), -1,
                              model.id};
    return api_status(client_check(client, error) && REQUIRE(layer, error) &&
                      REQUIRE(weight, error) && handle_open(client, opening, &weight->id, error));
}

/* The descriptor that came shares its offset with every other reader's. */
static bool reopen(const struct frame_fds *fds, int *fd, struct error *error) {
    char path[32];
    if (fds->count != 1)
        return fail(error, BSK_PROTOCOL, "the daemon sent %zu descriptors for a file", fds->count);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fds->fd[0]);
    int own = open(path, O_RDONLY | O_CLOEXEC);
    if (own < 0)
        return fail_errno(error, "cannot open the model's file as %s", path);
    *fd = own;
    return true;
}

bsk_status bsk_model_open_file(bsk_client *client, bsk_model model, const char *name, int *fd) {
    struct error *error = api_error();
    Wire__ModelFile message = {MESSAGE(model_file), model.id, protocol_bytes(name)};
    struct response response;
    if (!client_check(client, error) || !REQUIRE(name, error) || !REQUIRE(fd, error) ||
        !rpc_call(&client->rpc, &REQUEST(OPEN_FILE, open_file, &message), -1,
                  WIRE__REPLY__BODY__NOT_SET, NEVER, &response, error))
        return error->code;
    bool ok = reopen(&response.fds, fd, error);
    response_free(&response);
    return api_status(ok);
}

bsk_status bsk_model_close(bsk_client *client, bsk_model model) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      handle_close(client, MODEL_HANDLE, model.id, error));
}

bsk_status bsk_model_unload(bsk_client *client, const char *name) {
    struct error *error = api_error();
    Wire__Name message = {MESSAGE(name), .name = protocol_bytes(name)};
    return first_request_status(
        client_check(client, error) && REQUIRE(name, error) &&
            client_call(client, &REQUEST(UNLOAD_MODEL, unload_model, &message), error),
        error);
}
