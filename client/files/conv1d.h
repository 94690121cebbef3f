/*
 * GPT-2 and its relatives use transformers' Conv1D for their linear layers, and that stores a
 * weight as [in, out]. Other models give the same names to layers that store [out, in].
 */
#pragma once

#include "client/files/checkpoint.h"

/* Fails if the checkpoint does not show which of the two this layer is. */
bool conv1d_recognise(const struct checkpoint *checkpoint, const char *layer, bool *is_conv1d,
                      struct error *error);
