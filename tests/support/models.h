/* Weights of one element, so that a product shows which version a handle has, and models of them.
 */
#pragma once

#include "tests/support/daemon.h"

bsk_status create_valued(bsk_client *client, const char *name, uint32_t flags, double value,
                         bsk_weight *weight);

/* As the daemon reads it. The second gives 0 if there is no such name. */
int value_of(bsk_client *client, bsk_weight weight);
int value_named(bsk_client *client, const char *name);

/* Each layer is one letter. The first has `value`, and each of the others `step` more. */
void add_layers(bsk_client *client, bsk_model draft, const char *layers, double value, double step);

/* A shared model, whose layers all have this value. */
bsk_model draft_model(bsk_client *client, const char *name, const char *layers, double value);
void publish_model(bsk_client *client, const char *name, const char *layers, double value);

/* A new handle on the current version of a model, and one on each of these layers. */
bsk_model open_layers(bsk_client *client, const char *name, const char *layers,
                      bsk_weight *weights);
void close_layers(bsk_client *client, bsk_model model, const bsk_weight *weights, size_t count);

/* A fixture: a daemon that every user may reach. */
int open_daemon_setup(void **state);
#define WITH_OPEN_DAEMON(test)                                                                     \
    cmocka_unit_test_setup_teardown(test, open_daemon_setup, daemon_teardown)
