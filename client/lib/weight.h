#pragma once

#include "client/lib/client.h"

bool weight_read_spec(const bsk_weight_spec *given, bsk_weight_spec *spec, struct error *error);
