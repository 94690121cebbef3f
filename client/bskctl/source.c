#include "client/bskctl/source.h"

#include "base/hash.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static uint64_t with_text(uint64_t stamp, const char *text) {
    return stamp * 0x9E3779B97F4A7C15 + hash_of(text, strlen(text));
}

/* The time of the last change of status catches a copy that has kept its original's time. */
static uint64_t file_stamp(int folder, const char *path) {
    struct stat file;
    if (fstatat(folder, path, &file, 0) || !S_ISREG(file.st_mode))
        return 0;
    char facts[160];
    snprintf(facts, sizeof facts, "%ld %lu %ld.%ld %ld.%ld", file.st_size, file.st_ino,
             file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    return with_text(with_text(0, path), facts);
}

/* A sum, because a folder's entries come in any order. */
static uint64_t path_stamp(const char *path) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return file_stamp(AT_FDCWD, path);
    uint64_t sum = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        sum += file_stamp(fd, entry->d_name);
    closedir(folder);
    return sum;
}

uint64_t source_stamp(const struct options *options) {
    const uint64_t irrelevant =
        OPTION(SOCKET) | OPTION(JSON) | OPTION(DEVICE) | OPTION(IF_CHANGED) | REPEATABLE_OPTIONS;
    uint64_t stamp = path_stamp(options->words[2]);
    for (int id = 0; id < OPTION_COUNT; id++)
        if (options->value[id] && !(irrelevant >> id & 1))
            stamp =
                with_text(with_text(stamp, option_name((enum option_id)id)), options->value[id]);
    for (const struct repeat *use = options->repeats;
         use < options->repeats + options->repeat_count; use++)
        stamp =
            with_text(stamp + (use->id == OPTION_FILE ? path_stamp(use->value) : 0), use->value);
    return stamp ? stamp : 1;
}
