/* The requests with which a client that has reconnected gets its handles back, by their subjects'
 * ids. */
#pragma once

#include "daemon/core/session.h"

bool reopen_model(struct request request, uint64_t id, struct error *error);
bool reopen_weight(struct request request, const Wire__ReopenWeight *message, struct error *error);
