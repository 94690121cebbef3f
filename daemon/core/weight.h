/* Packed weights, their names and the handles on them. Names, handles and jobs hold a weight. */
#pragma once

#include "daemon/core/session.h"
#include "kernels/ops/gemm/variant.h"

struct weight {
    struct release release; /* owns the memory */
    struct packed_weight packed;
    struct tuning tuning;                   /* for later handles */
    int64_t block_rows, block_cols, blocks; /* as its creator gave them */
    uint64_t id;
    struct device *device;
    struct quota_charges charges; /* its account is the owner */
    char *name;                   /* NULL if it never had one, or has lost it */
    size_t model_name_bytes; /* if it is a layer of a model: how much of its name is the model's */
    bool shared;
    uint32_t handles;
    int references;
};

struct handle {
    struct weight *weight;
    struct tuning tuning;
};

/* Starts with one reference, and no memory. */
bool weight_new(const struct session *session, struct weight **weight, struct error *error);
void weight_unref(struct weight *weight);

/* Fails if `name` is taken on the session's device by someone whom it may not overrule. */
bool weight_may_name(const struct session *session, const char *name, struct error *error);

/* Fails unless it has no name, and this user may give it one. */
bool weight_check_nameable(const struct weight *weight, const struct account *account,
                           struct error *error);

/* NULL if there is none. */
struct weight *weight_named(const struct device *device, const char *name);

/*
 * Success takes `name`. A namesake loses its name and its place in any model to `weight`, and that
 * case cannot fail.
 */
bool weight_give_name(struct weight *weight, char *name, struct error *error);
void weight_remove_name(struct weight *weight);

bool weight_answer_with_handle(struct request request, struct weight *weight, struct error *error);

/* Lists a packed weight and answers with a handle on it. Success takes `name`, if any. */
bool weight_deliver(struct request request, struct weight *weight, char *name, struct error *error);

bool weight_publish(struct request request, const Wire__PublishWeight *message,
                    struct error *error);
bool weight_open(struct request request, ProtobufCBinaryData name, struct error *error);
bool weight_close(struct request request, uint64_t id, struct error *error);
bool weight_unload(struct request request, ProtobufCBinaryData name, struct error *error);
void weight_close_all(struct session *session);
void weight_unload_all(struct core *core);

bool weight_find(const struct session *session, uint64_t id, struct handle **handle,
                 struct error *error);
bool weight_may_change(const struct weight *weight, const struct account *account);
bool weight_is_visible(const struct weight *weight, const struct account *account);
bool weight_check_visible(const struct weight *weight, const struct account *account,
                          struct error *error);
