/* A connection's handles on weights, and the requests that make, name and close them. */
#pragma once

#include "daemon/core/model.h"

/* Where a handle came from. Zeros unless that was a model's handle. */
struct origin {
    uint64_t model_handle;
    struct model *version; /* which the handle holds. NULL unless it was published */
};

struct handle {
    struct weight *weight;
    struct tuning tuning;
    struct session *session;
    struct origin origin;
    struct list link;    /* among its weight's handles */
    struct list mapping; /* among its weight's mappings, if the client has mapped it */
};

bool handle_find(const struct session *session, uint64_t id, struct handle **handle,
                 struct error *error);
void handle_set_mapped(struct handle *handle, bool mapped);

bool weight_answer_with_handle(struct request request, struct weight *weight, struct origin origin,
                               struct error *error);

/* Lists a packed weight and answers with a handle on it. Success takes `name`, if any. */
bool weight_deliver(struct request request, struct weight *weight, struct origin origin, char *name,
                    struct error *error);

bool weight_publish(struct request request, const Wire__PublishWeight *message,
                    struct error *error);
bool weight_open(struct request request, ProtobufCBinaryData name, struct error *error);
bool handle_close(struct request request, uint64_t id, struct error *error);
void handle_close_all(struct session *session);
