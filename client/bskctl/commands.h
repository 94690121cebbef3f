/* Each gets a connection to the device that --device names, and prints its own output. */
#pragma once

#include "client/bskctl/options.h"
#include "client/bskctl/print.h"

#include <bsk/bsk.h>

bool command_status(bsk_client *client, const struct options *options, struct error *error);
bool command_models(bsk_client *client, const struct options *options, struct error *error);
bool command_weights(bsk_client *client, const struct options *options, struct error *error);
bool command_clients(bsk_client *client, const struct options *options, struct error *error);
bool command_unload(bsk_client *client, const struct options *options, struct error *error);
bool command_load(bsk_client *client, const struct options *options, struct error *error);
bool command_gemm(bsk_client *client, const struct options *options, struct error *error);
bool command_top(bsk_client *client, const struct options *options, struct error *error);
bool command_tune(bsk_client *client, const struct options *options, struct error *error);
bool command_bench(bsk_client *client, const struct options *options, struct error *error);

/* These have something to say even with no daemon, so they get no connection. */
bool command_metrics(bsk_client *unused, const struct options *options, struct error *error);
bool command_doctor(bsk_client *unused, const struct options *options, struct error *error);

/* These check the arguments, so that wrong usage is reported with or without a daemon. */
bool command_load_check(const struct options *options, struct error *error);
bool command_gemm_check(const struct options *options, struct error *error);
bool command_top_check(const struct options *options, struct error *error);
bool command_bench_check(const struct options *options, struct error *error);

extern const struct column weight_columns[];

/* Not for users: the tenants suite starts it. */
bool command_neighbour(bsk_client *client, const struct options *options, struct error *error);
