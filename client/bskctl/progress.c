#include "client/bskctl/progress.h"

#include <stdio.h>
#include <unistd.h>

void progress_show_named(const char *name, size_t done, size_t total) {
    static const char bar[] = "########################################";
    int width = sizeof bar - 1;
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%s%s[%-*.*s] %zu/%zu\033[K", name, *name ? " " : "", width,
                (int)(done * (size_t)width / total), bar, done, total);
}

void progress_show(size_t done, size_t total) {
    if (total > 1)
        progress_show_named("", done, total);
}

void progress_clear(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}
