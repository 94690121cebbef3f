#include "daemon/log.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static const struct {
    const char *name, *prefix, *journal_prefix;
} levels[] = {{"error", "bskd: error: ", SD_ERR},
              {"warning", "bskd: warning: ", SD_WARNING},
              {"info", "bskd: ", SD_INFO},
              {"debug", "bskd: ", SD_DEBUG}};

static enum log_level least_severe = LOG_LEVEL_INFO;
static bool to_journal;

static bool is_journal(int fd) {
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    char identity[48];
    return journal && !fstat(fd, &file) &&
           snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)file.st_dev,
                    (uintmax_t)file.st_ino) &&
           !strcmp(journal, identity);
}

bool log_start(const char *level) {
    to_journal = is_journal(STDERR_FILENO);
    for (enum log_level candidate = LOG_LEVEL_ERROR; candidate <= LOG_LEVEL_DEBUG; candidate++) {
        if (!strcmp(levels[candidate].name, level)) {
            least_severe = candidate;
            return true;
        }
    }
    return false;
}

void log_line(enum log_level level, const char *format, ...) {
    char text[1024];
    va_list args;
    if (level > least_severe)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "%s%s\n", to_journal ? levels[level].journal_prefix : levels[level].prefix,
            text);
}
