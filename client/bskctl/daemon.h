/* The requests that libbsk does not export, with the replies as the JSON that bskctl prints. */
#pragma once

#include "client/bskctl/options.h"

#include <bsk/bsk.h>
#include <jansson.h>
#include <sys/un.h>

/* To `device`, which is a UUID or a place in the daemon's list; NULL is the first. */
bool daemon_connect(const struct options *options, const char *device, bsk_client **client,
                    struct error *error);

bool daemon_status(bsk_client *client, json_t **status, struct error *error);
bool daemon_models(bsk_client *client, json_t **models, struct error *error);
bool daemon_weights(bsk_client *client, json_t **weights, struct error *error);
bool daemon_clients(bsk_client *client, json_t **clients, struct error *error);

/* True if `name` is `prefix`, or "prefix/...". */
bool name_is_under(const char *name, const char *prefix);

/* The names of NAME, and then of each NAME/..., among the weights on the client's device. */
bool daemon_model_names(bsk_client *client, const char *name, json_t **names, struct error *error);

/* The client's own entry among the status's devices. */
bool daemon_device(bsk_client *client, json_t **device, struct error *error);

/* As daemon_weights() lists it. */
bool daemon_weight(bsk_client *client, bsk_weight weight, json_t **description,
                   struct error *error);

/* A daemon that is too old for this is left alone. `stamp` is from source_stamp(). */
bool daemon_set_source(bsk_client *client, bsk_model draft, uint64_t stamp, struct error *error);

/* True if the current model of this name is this user's, and has this stamp. */
bool daemon_has_source(bsk_client *client, const char *name, uint64_t stamp);

/* In one bucket (base/histogram.h) of a histogram among those replies. */
static inline double daemon_bucket_count(const json_t *histogram, int bucket) {
    return json_number_value(json_array_get(json_object_get(histogram, "counts"), (size_t)bucket));
}

/* ---- What libbsk would find, with no daemon to ask ---- */

bool daemon_address(const struct options *options, struct sockaddr_un *address,
                    struct error *error);

/* True if `uuid`, as the daemon writes it, is these 16 bytes from CUDA. */
bool daemon_uuid_matches(const char *uuid, const void *bytes);

/* Loads the NVIDIA driver as libbsk does. The version is 12080 for CUDA 12.8. */
bool local_driver_version(int *version, struct error *error);
