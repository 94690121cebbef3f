/* Direct mode: gives a client the allocation that a weight lies in, if it may have that. */
#pragma once

#include "daemon/core/session.h"

bool mapping_grant(struct request request, const Wire__MapWeight *message, struct error *error);
bool mapping_end(struct request request, uint64_t id, struct error *error);

bool mappings_describe(struct request request, const Wire__DescribeMappings *message,
                       struct error *error);
bool mappings_move(struct request request, const Wire__MoveMappings *message, struct error *error);
