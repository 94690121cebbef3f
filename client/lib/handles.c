#include "client/lib/handles.h"

#include "base/clock.h"

#include <stdlib.h>

struct record {
    enum handle_kind kind;
    uint64_t subject, model;
    bool is_mapped;
};

bool handle_open(bsk_client *client, struct opening opening, uint64_t *handle,
                 struct error *error) {
    HOLD_CONNECTION(client);
    struct response response;
    struct error ignored;
    if (!rpc_call(&client->rpc, opening.request, opening.fd, WIRE__REPLY__BODY_CREATED, NEVER,
                  &response, error))
        return false;
    uint64_t id = response.reply->created->id;
    struct record *record = malloc(sizeof *record);
    if (record)
        *record = (struct record){opening.kind, response.reply->subject, opening.model};
    response_free(&response);
    pthread_mutex_lock(&client->handles_lock);
    bool ok = record ? table_insert(&client->handles, id, record, error) : fail_no_memory(error);
    pthread_mutex_unlock(&client->handles_lock);
    if (!ok) {
        free(record);
        handle_close(client, opening.kind, id, &ignored);
        return false;
    }
    *handle = id;
    return true;
}

bool handle_close(bsk_client *client, enum handle_kind kind, uint64_t handle, struct error *error) {
    HOLD_CONNECTION(client);
    pthread_mutex_lock(&client->handles_lock);
    const struct record *record = table_find(&client->handles, handle);
    bool was_open = record && record->kind == kind;
    if (was_open)
        free(table_remove(&client->handles, handle));
    pthread_mutex_unlock(&client->handles_lock);
    Wire__Id id = {MESSAGE(id), handle};
    return client_call(client,
                       kind == WEIGHT_HANDLE ? &REQUEST(CLOSE_WEIGHT, close_weight, &id)
                                             : &REQUEST(CLOSE_MODEL, close_model, &id),
                       error) ||
           (was_open && error->code == BSK_RESTARTED);
}

void handle_set_subject(bsk_client *client, uint64_t handle, uint64_t subject) {
    pthread_mutex_lock(&client->handles_lock);
    struct record *record = table_find(&client->handles, handle);
    if (record)
        record->subject = subject;
    pthread_mutex_unlock(&client->handles_lock);
}

void handle_set_mapped(bsk_client *client, uint64_t handle, bool is_mapped) {
    pthread_mutex_lock(&client->handles_lock);
    struct record *record = table_find(&client->handles, handle);
    if (record)
        record->is_mapped = is_mapped;
    pthread_mutex_unlock(&client->handles_lock);
}

static void reopen(bsk_client *fresh, uint64_t handle, const struct record *record) {
    struct error refusal;
    Wire__Id model = {MESSAGE(id), record->subject};
    Wire__ReopenWeight weight = {MESSAGE(reopen_weight), record->subject, record->model};
    Wire__Request request = record->kind == WEIGHT_HANDLE
                                ? REQUEST(REOPEN_WEIGHT, reopen_weight, &weight)
                                : REQUEST(REOPEN_MODEL, reopen_model, &model);
    Wire__MoveMappings mapped = {MESSAGE(move_mappings), .n_to = 1, .to = &handle};
    if (client_create(fresh, &request, -1, &handle, &refusal) && record->is_mapped)
        client_call(fresh, &REQUEST(MOVE_MAPPINGS, move_mappings, &mapped), &refusal);
}

/* Models go first, because a weight's handle refers to its model's. */
void handles_reopen(bsk_client *client, bsk_client *fresh) {
    pthread_mutex_lock(&client->handles_lock);
    for (enum handle_kind kind = MODEL_HANDLE; kind <= WEIGHT_HANDLE; kind++) {
        for (size_t i = 0; i < client->handles.count; i++) {
            const struct record *record = client->handles.entries[i].value;
            if (record->kind == kind)
                reopen(fresh, client->handles.entries[i].key, record);
        }
    }
    pthread_mutex_unlock(&client->handles_lock);
}
