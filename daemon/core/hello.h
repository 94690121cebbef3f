/* A connection's first request. It settles the device, and the client's priority and share. */
#pragma once

#include "daemon/core/session.h"

bool hello_accept(struct request request, const Wire__Hello *hello, struct error *error);
