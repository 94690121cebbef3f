/* Models. The daemon keeps all of their state. */
#pragma once

#include "base/error.h"

/*
 * For a failure to create, open, list or unload models, which only a daemon that is older than they
 * are refuses as unsupported. It says so in that case, and always returns false.
 */
bool model_blame_old_daemon(struct error *error);
