#include "client/bskctl/source.h"

#include "base/hash.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

static uint64_t joined(uint64_t stamp, const void *bytes, size_t count) {
    const uint64_t pair[] = {stamp, hash_of(bytes, count)};
    return hash_of(pair, sizeof pair);
}

static uint64_t with_text(uint64_t stamp, const char *text) {
    return joined(stamp, text, text ? strlen(text) + 1 : 0);
}

/* The time of the last change of status catches a copy that has kept its original's time. */
static uint64_t file_stamp(int folder, const char *path) {
    struct stat file;
    if (fstatat(folder, path, &file, 0) || !S_ISREG(file.st_mode))
        return 0;
    const int64_t facts[] = {file.st_size,         (int64_t)file.st_ino, file.st_mtim.tv_sec,
                             file.st_mtim.tv_nsec, file.st_ctim.tv_sec,  file.st_ctim.tv_nsec};
    return joined(with_text(0, path), facts, sizeof facts);
}

/* A sum, because a folder's entries come in any order. */
static uint64_t path_stamp(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return file_stamp(AT_FDCWD, path);
    uint64_t sum = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        sum += file_stamp(dirfd(folder), entry->d_name);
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
