#include "client/bskctl/progress.h"

#include "client/bskctl/print.h"

#include <stdio.h>
#include <unistd.h>

/* `share` of the bar is filled. */
static void show(const char *name, double share, size_t done, size_t total, const char *suffix) {
    static const char bar[] = "########################################";
    int width = sizeof bar - 1;
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%s%s[%-*.*s] %zu/%zu%s\033[K", name, *name ? " " : "", width,
                (int)(share * width), bar, done, total, suffix);
}

void progress_show_bytes(size_t done, size_t total, int64_t done_bytes, int64_t total_bytes) {
    struct byte_unit unit = byte_unit_for((double)total_bytes);
    char amount[64];
    snprintf(amount, sizeof amount, ", %.*f of %s", unit.decimals, (double)done_bytes / unit.bytes,
             format_bytes((double)total_bytes).chars);
    show("", total_bytes ? (double)done_bytes / (double)total_bytes : 0, done, total, amount);
}

void progress_show_named(const char *name, size_t done, size_t total) {
    show(name, (double)done / (double)total, done, total, "");
}

void progress_clear(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}
