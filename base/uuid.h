/* A GPU's UUID as text, which is how bsk names a device. */
#pragma once

enum { UUID_TEXT_BYTES = 48 };

/* Writes its 16 bytes as nvidia-smi does. */
void uuid_text(const void *uuid, char text[UUID_TEXT_BYTES]);
