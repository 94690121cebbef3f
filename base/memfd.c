#include "base/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

bool memfd_allocate(size_t bytes, int *fd, char **data, struct error *error) {
    if (bytes > INT64_MAX)
        return fail(error, BSK_NO_MEMORY, "cannot allocate %zu bytes of shared memory", bytes);
    int file = memfd_create("bsk", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *mapping = MAP_FAILED;
    if (file >= 0 && !ftruncate(file, (off_t)bytes) &&
        !fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) {
        error_set_errno(error, "cannot allocate %zu bytes of shared memory", bytes);
        if (file >= 0)
            close(file);
        return false;
    }
    *fd = file;
    *data = mapping;
    return true;
}

bool memfd_write(int fd, uint64_t offset, const void *data, uint64_t bytes, struct error *error) {
    for (uint64_t done = 0; done < bytes;) {
        ssize_t count = pwrite(fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return fail_errno(error, "cannot copy to shared memory");
        done += count > 0 ? (uint64_t)count : 0;
    }
    return true;
}

bool memfd_copy(const void *data, size_t bytes, int *fd, struct error *error) {
    int file = memfd_create("bsk", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return fail_errno(error, "cannot allocate %zu bytes of shared memory", bytes);
    if (!memfd_write(file, 0, data, bytes, error) ||
        !(!fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) ||
          fail_errno(error, "cannot seal shared memory"))) {
        close(file);
        return false;
    }
    *fd = file;
    return true;
}
