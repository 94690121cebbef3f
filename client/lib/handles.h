/* The connection's handles on weights and models, with what it takes to reopen them. */
#pragma once

#include "client/lib/client.h"

enum handle_kind { MODEL_HANDLE, WEIGHT_HANDLE };

/* For a request that answers with a new handle. `model` is the handle that a weight is from, or 0.
 */
struct opening {
    enum handle_kind kind;
    Wire__Request *request;
    int fd; /* -1, or goes with the request */
    uint64_t model;
};

bool handle_open(bsk_client *client, struct opening opening, uint64_t *handle, struct error *error);

/* It succeeds too if a restart has lost the handle. */
bool handle_close(bsk_client *client, enum handle_kind kind, uint64_t handle, struct error *error);

/* These do nothing for a handle that is not open. */
void handle_set_subject(bsk_client *client, uint64_t handle, uint64_t subject);
void handle_set_mapped(bsk_client *client, uint64_t handle, bool is_mapped);

/* Opens each that the daemon of `fresh` has on that connection, with the id that it had. */
void handles_reopen(bsk_client *client, bsk_client *fresh);
