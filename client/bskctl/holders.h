/* Who keeps a weight's memory in use, in words. */
#pragma once

#include <jansson.h>

/* Rewrites a weight of daemon_weights() for a table: its "name" and "mapped_by" become text. */
void holders_describe_weight(json_t *weight);

/* Likewise for a model of daemon_models(): its "name" and "used_by". */
void holders_describe_model(json_t *model);

/*
 * Says on standard error what an unload has not freed. `names` went from the device, whose
 * unloaded_bytes grew by `growth`. `weights` were listed afterwards.
 */
void holders_print_note(const char *device, const json_t *names, const json_t *weights,
                        double growth);
