/* Each gets a connection to the device that --device names, and prints its own answer. */
#pragma once

#include "client/bskctl/options.h"

bool command_status(bsk_client *client, const struct options *options, struct error *error);
bool command_weights(bsk_client *client, const struct options *options, struct error *error);
bool command_clients(bsk_client *client, const struct options *options, struct error *error);
bool command_unload(bsk_client *client, const struct options *options, struct error *error);
bool command_tune(bsk_client *client, const struct options *options, struct error *error);
bool command_bench(bsk_client *client, const struct options *options, struct error *error);

/* Checks bench's arguments, so that wrong usage is reported with or without a daemon. */
bool command_bench_check(const struct options *options, struct error *error);

/* Not for users: the tenants suite starts it. */
bool command_neighbour(bsk_client *client, const struct options *options, struct error *error);
