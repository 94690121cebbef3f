#include "daemon/core/weight_checksum.h"

#include "kernels/device/checksum.h"

#include <stdlib.h>
#include <sys/random.h>

/* The last unit may reach into the zeros that follow the weight, which nothing else ever takes. */
static bool sum_data(const struct weight *weight, uint64_t *sum, struct error *error) {
    struct backend_device *hardware = weight->device->hardware;
    return hardware->backend->checksum(
        hardware, weight->packed.data,
        (uint64_t)round_up((int64_t)weight->packed.bytes, CHECKSUM_UNIT), weight->checksums.key,
        sum, error);
}

bool weight_take_checksums(struct weight *weight, const void *tables, struct error *error) {
    struct weight_checksums *checksums = &weight->checksums;
    if (getrandom(&checksums->key, sizeof checksums->key, 0) < 0)
        return fail_errno(error, "cannot draw a random number");
    checksums->tables = checksum_on_host(tables, weight->release.memory.bytes, checksums->key);
    return sum_data(weight, &checksums->data, error);
}

static bool check_equal(uint64_t found, uint64_t expected, struct error *error) {
    return found == expected ||
           fail(error, BSK_INVALID, "it is damaged: its bytes do not match their checksum");
}

/* A client may write to the weight even now, so it is the copy that is checked. */
static bool verify_tables(struct weight *weight, uint64_t bytes, struct error *error) {
    struct backend_device *hardware = weight->device->hardware;
    char *tables = malloc(bytes);
    bool ok = (tables || fail_no_memory(error)) &&
              hardware->backend->download(hardware, tables,
                                          weight->packed.data + weight->packed.k_tiles_at, bytes,
                                          error) &&
              check_equal(checksum_on_host(tables, bytes, weight->checksums.key),
                          weight->checksums.tables, error) &&
              weight_copy_tables(weight, tables, bytes, error);
    free(tables);
    return ok;
}

bool weight_verify(struct weight *weight, uint64_t table_bytes, struct error *error) {
    uint64_t sum;
    return sum_data(weight, &sum, error) && check_equal(sum, weight->checksums.data, error) &&
           (!table_bytes || verify_tables(weight, table_bytes, error));
}
