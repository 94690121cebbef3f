#include "base/uuid.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

void uuid_text(const void *uuid, char text[UUID_TEXT_BYTES]) {
    const uint8_t *bytes = uuid;
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", bytes[i]);
    }
}
