#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(struct error *error, const char *cause) {
    size_t used = strlen(error->text);
    snprintf(error->text + used, sizeof error->text - used, ": %s", cause);
}

static bsk_status status_of_errno(int number) {
    switch (number) {
    case ENOMEM: return BSK_NO_MEMORY;
    case EMFILE:
    case ENFILE: return BSK_LIMIT;
    case EACCES:
    case EPERM: return BSK_DENIED;
    default: return BSK_SYSTEM;
    }
}

void error_set(struct error *error, bsk_status code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    error->code = code;
}

void error_set_errno(struct error *error, const char *format, ...) {
    int number = errno;
    char cause[128];
    va_list args;
    error->code = status_of_errno(number);
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    append_cause(error, strerror_r(number, cause, sizeof cause));
}

void error_prefix(struct error *error, const char *format, ...) {
    struct error cause = *error;
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    append_cause(error, cause.text);
}
