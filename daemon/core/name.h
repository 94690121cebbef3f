/* Names that clients choose. Only printable UTF-8 gets in, so a name is safe wherever it goes. */
#pragma once

#include "proto/protocol.h"

/* Checks `bytes` and copies them to a string, which the caller frees. */
bool name_copy(ProtobufCBinaryData bytes, char **name, struct error *error);

/* The same for "model/layer", or for "model" alone if the layer is empty. */
bool name_join(const char *model, ProtobufCBinaryData layer, char **name, struct error *error);
