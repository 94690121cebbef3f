/* Turns a job on the wire into a checked one, by its operation's signature. */
#pragma once

#include "daemon/core/holds.h"

bool call_check(struct holds *holds, const Wire__Job *message, struct job *job,
                struct error *error);
