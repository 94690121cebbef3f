/*
 * Translates between calls and the first release's messages, which had one type for each operation.
 * Those have the calls' names for the operation and its arguments, so their descriptors say it all.
 */
#pragma once

#include "proto/protocol.h"

enum { RELEASED_MOST_FIELDS = 10 };

/* Room for a translation. */
struct released_call {
    Wire__Call call;
    Wire__Argument arguments[RELEASED_MOST_FIELDS];
    Wire__Argument *list[RELEASED_MOST_FIELDS];
};

/* A job's call, whichever way it came. NULL if it has no operation. */
const Wire__Call *released_to_call(const Wire__Job *job, struct released_call *room);

/* For a daemon that takes no calls: replaces a job's call, or fails if that daemon lacks it. */
bool released_from_call(Wire__Job *job, struct arena *arena, struct error *error);
