#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>

void log_line(enum log_level level, const char *format, ...) {
    static const char *const prefixes[] = {"error: ", "warning: ", ""};
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "bskd: %s%s\n", prefixes[level], text);
}
