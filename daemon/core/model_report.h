/* Answers that describe models. */
#pragma once

#include "daemon/core/session.h"

bool report_model(struct request request, uint64_t id, struct error *error);

/* A page of the published versions, current or old, that the asker may open. */
bool report_models(struct request request, uint64_t after, struct error *error);
