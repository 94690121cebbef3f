/* Models. The daemon keeps all of their state. */
#include "client/lib/client.h"

/* A daemon refuses these requests as unsupported only if it is older than they are. */
static bsk_status first_request_status(bool ok, struct error *error) {
    if (!ok && error->code == BSK_UNSUPPORTED)
        error_set(error, BSK_UNSUPPORTED,
                  "the running daemon is too old to hold models; upgrade bskd and restart it");
    return api_status(ok);
}

bsk_status bsk_model_create(bsk_client *client, const char *name, uint32_t flags,
                            bsk_model *model) {
    struct error *error = api_error();
    Wire__CreateModel message = {MESSAGE(create_model), protocol_bytes(name),
                                 (flags & BSK_WEIGHT_SHARED) != 0};
    if (!client_check(client, error) || !REQUIRE(name, error) || !REQUIRE(model, error) ||
        !check_known_flags(flags, BSK_WEIGHT_SHARED, error))
        return error->code;
    return first_request_status(client_create(client,
                                              &REQUEST(CREATE_MODEL, create_model, &message), -1,
                                              &model->id, error),
                                error);
}

bsk_status bsk_model_add_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight weight) {
    struct error *error = api_error();
    Wire__AddToModel message = {
        MESSAGE(add_to_model), .model = model.id, .layer = protocol_bytes(layer),
        .content_case = WIRE__ADD_TO_MODEL__CONTENT_WEIGHT, .weight = weight.id};
    return api_status(client_check(client, error) && REQUIRE(layer, error) &&
                      client_call(client, &REQUEST(ADD_TO_MODEL, add_to_model, &message), error));
}

bsk_status bsk_model_publish(bsk_client *client, bsk_model model) {
    struct error *error = api_error();
    Wire__Id id = {MESSAGE(id), .id = model.id};
    return api_status(client_check(client, error) &&
                      client_call(client, &REQUEST(PUBLISH_MODEL, publish_model, &id), error));
}

bsk_status bsk_model_open(bsk_client *client, const char *name, bsk_model *model) {
    struct error *error = api_error();
    Wire__Name message = {MESSAGE(name), .name = protocol_bytes(name)};
    return first_request_status(
        client_check(client, error) && REQUIRE(name, error) && REQUIRE(model, error) &&
            client_create(client, &REQUEST(OPEN_MODEL, open_model, &message), -1, &model->id,
                          error),
        error);
}

bsk_status bsk_model_get_weight(bsk_client *client, bsk_model model, const char *layer,
                                bsk_weight *weight) {
    struct error *error = api_error();
    Wire__Layer message = {MESSAGE(layer), model.id, protocol_bytes(layer)};
    return api_status(
        client_check(client, error) && REQUIRE(layer, error) && REQUIRE(weight, error) &&
        client_create(client, &REQUEST(OPEN_LAYER, open_layer, &message), -1, &weight->id, error));
}

bsk_status bsk_model_close(bsk_client *client, bsk_model model) {
    struct error *error = api_error();
    Wire__Id id = {MESSAGE(id), .id = model.id};
    return api_status(client_check(client, error) &&
                      client_call(client, &REQUEST(CLOSE_MODEL, close_model, &id), error));
}

bsk_status bsk_model_unload(bsk_client *client, const char *name) {
    struct error *error = api_error();
    Wire__Name message = {MESSAGE(name), .name = protocol_bytes(name)};
    return first_request_status(
        client_check(client, error) && REQUIRE(name, error) &&
            client_call(client, &REQUEST(UNLOAD_MODEL, unload_model, &message), error),
        error);
}
