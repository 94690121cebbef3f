/* Checks a list of jobs, holds what they use while they run, and answers once they have run. */
#pragma once

#include "daemon/core/session.h"

bool submission_start(struct request request, const Wire__Submit *message, struct error *error);
