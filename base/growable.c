#include "base/growable.h"

enum { LARGEST_STRUCT = 1 << 16 };

static bool check_size(struct growable type, size_t size, struct error *error) {
    return (size >= type.first_size && size <= LARGEST_STRUCT) ||
           fail(error, BSK_INVALID, "the size field of a %s is %zu; set it to sizeof(%s)",
                type.name, size, type.name);
}

bool growable_read(struct growable type, const void *theirs, size_t their_size, void *ours,
                   struct error *error) {
    if (!check_size(type, their_size, error))
        return false;
    for (size_t i = type.size; i < their_size; i++)
        if (((const char *)theirs)[i])
            return fail(error, BSK_UNSUPPORTED,
                        "a %s uses a field that libbsk " BSK_VERSION " lacks; upgrade libbsk",
                        type.name);
    memset(ours, 0, type.size);
    memcpy(ours, theirs, their_size < type.size ? their_size : type.size);
    return true;
}

bool growable_write(struct growable type, const void *ours, void *theirs, struct error *error) {
    size_t size = *(const size_t *)theirs;
    if (!check_size(type, size, error))
        return false;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < type.size ? size : type.size);
    *(size_t *)theirs = size;
    return true;
}

bool check_known_flags(uint32_t flags, uint32_t known, struct error *error) {
    return !(flags & ~known) ||
           fail(error, BSK_UNSUPPORTED, "flags %#x are unknown to this libbsk", flags & ~known);
}
