#include "base/memfd.h"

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
