/* A connection's handles on models, and the requests that open, read, close and unload them. */
#pragma once

#include "daemon/core/model.h"

struct model_handle {
    struct list link; /* among its model's */
    struct model *model;
    struct session *session;
};

bool model_find(const struct session *session, uint64_t id, struct model **model,
                struct error *error);
bool model_answer_with_handle(struct request request, struct model *model, struct error *error);

bool model_open(struct request request, const Wire__OpenModel *message, struct error *error);
bool model_open_layer(struct request request, const Wire__Layer *message, struct error *error);
bool model_open_file(struct request request, const Wire__ModelFile *message, struct error *error);

bool model_close(struct request request, uint64_t id, struct error *error);
void model_close_all(struct session *session);

bool model_unload(struct request request, ProtobufCBinaryData name, struct error *error);
