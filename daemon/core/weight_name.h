/* Each device's names of weights. A weight that loses its name retires the version that it is in.
 */
#pragma once

#include "daemon/core/weight.h"

/* Fails if `name` is taken on the session's device by someone whom it may not overrule. */
bool weight_may_name(const struct session *session, const char *name, struct error *error);

/* Fails unless it has no name, and this user may give it one. */
bool weight_check_nameable(const struct weight *weight, const struct account *account,
                           struct error *error);

/* NULL if there is none. */
struct weight *weight_named(const struct device *device, const char *name);

/*
 * Success takes `name`. A namesake loses its name to `weight`, and that case cannot fail.
 */
bool weight_give_name(struct weight *weight, char *name, struct error *error);
void weight_remove_name(struct weight *weight);

/* By a name from a request. */
bool weight_look_up(const struct session *session, ProtobufCBinaryData bytes,
                    struct weight **weight, struct error *error);

bool weight_unload(struct request request, ProtobufCBinaryData name, struct error *error);
void weight_unload_all(struct core *core);
