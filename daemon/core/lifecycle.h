/* A session's start and end. */
#pragma once

#include "daemon/core/session.h"

bool session_open(struct core *core, uid_t uid, pid_t pid, struct session **session,
                  struct error *error);

/* Drops its waiting jobs and releases all that it owns. Nothing more is sent. */
void session_close(struct session *session);
