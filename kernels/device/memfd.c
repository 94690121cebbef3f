#include "kernels/device/memfd.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

bool memfd_measure(int fd, uint64_t *bytes, struct error *error) {
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return fail(error, BSK_INVALID, "host memory must be a memfd sealed with F_SEAL_SHRINK");
    struct stat file;
    struct statfs system;
    if (fstat(fd, &file) || fstatfs(fd, &system))
        return fail_errno(error, "cannot inspect the memfd");
    if (system.f_type != TMPFS_MAGIC) /* a hole in huge pages is a SIGBUS once they run out */
        return fail(error, BSK_UNSUPPORTED, "a memfd of huge pages is not supported");
    *bytes = (uint64_t)file.st_size;
    return true;
}

bool memfd_map(int fd, char *at, uint64_t bytes, int protection, struct memory *memory,
               struct error *error) {
    uint64_t held;
    if (!memfd_measure(fd, &held, error))
        return false;
    if (bytes > held)
        return fail(error, BSK_INVALID,
                    "the memfd holds %" PRIu64 " bytes, not the %" PRIu64 " claimed", held, bytes);
    void *mapping = mmap(at, bytes, protection, MAP_SHARED | (at ? MAP_FIXED : 0), fd, 0);
    if (mapping == MAP_FAILED)
        return fail_errno(error, "cannot map %" PRIu64 " bytes of the memfd", bytes);
    *memory = (struct memory){MEMORY_HOST, mapping, bytes, mapping};
    return true;
}

void memfd_unmap(const struct memory *memory) {
    munmap(memory->mapping, memory->bytes);
}
