#include "client/bskctl/progress.h"

#include <stdio.h>
#include <unistd.h>

void progress_show(size_t done, size_t total) {
    static const char bar[] = "########################################";
    int width = sizeof bar - 1;
    if (total > 1 && isatty(STDERR_FILENO))
        fprintf(stderr, "\r[%-*.*s] %zu/%zu", width, (int)(done * (size_t)width / total), bar, done,
                total);
}

void progress_clear(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}
