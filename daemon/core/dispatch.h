/* Decodes a frame and hands the request in it to its handler. */
#pragma once

#include "daemon/core/session.h"

/* Closes the frame's descriptors. False means that the connection cannot go on. */
bool dispatch_frame(struct session *session, struct frame *frame, struct error *error);
