/* Turns a job on the wire into a checked one, by its operation's signature. */
#pragma once

#include "daemon/core/resource_refs.h"

bool call_check(struct resource_refs *refs, const Wire__Job *message, struct job *job,
                struct error *error);
