/* Answers that describe the daemon. A user sees its own clients, and its own and shared weights. */
#pragma once

#include "daemon/core/session.h"

enum { REPORT_PAGE = 128 }; /* the entries of a list in one reply */

void report_welcome(struct request request, int doorbell_page);
void report_status(struct request request);
bool report_weight(struct request request, uint64_t id, struct error *error);

/* One page, of those with ids greater than `after`. */
void report_weights(struct request request, uint64_t after);
void report_clients(struct request request, uint64_t after);
