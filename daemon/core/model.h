/*
 * Models: sets of weights, named MODEL/LAYER, that are published, opened and unloaded as a whole.
 * A model handle holds one such set for its session. Only the event loop changes names, so each
 * request here is atomic.
 */
#pragma once

#include "daemon/core/session.h"

bool model_create(struct request request, const Wire__CreateModel *message, struct error *error);
bool model_add(struct request request, const Wire__AddToModel *message, struct error *error);
bool model_publish(struct request request, uint64_t id, struct error *error);

bool model_open(struct request request, ProtobufCBinaryData name, struct error *error);
bool model_open_layer(struct request request, const Wire__Layer *message, struct error *error);

bool model_close(struct request request, uint64_t id, struct error *error);
void model_close_all(struct session *session);

bool model_unload(struct request request, ProtobufCBinaryData name, struct error *error);
