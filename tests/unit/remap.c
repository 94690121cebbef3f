/* A remap that the system fails halfway. Each weight has an allocation, which holds its handle. */
#include "kernels/direct/remap.h"
#include "tests/support/check.h"

#include <sys/eventfd.h>

enum { WEIGHTS = 3, OLD = 10, NEW = 20 };

static struct direct_device device;
static struct packed_weight description;
static eventfd_t unmappable, unopenable; /* handles */

static bool open_allocation(struct allocation_source *source, uint64_t handle, int *fd,
                            struct error *error) {
    (void)source;
    if (handle == unopenable)
        return fail(error, BSK_UNAVAILABLE, "the daemon has gone");
    *fd = eventfd((unsigned)handle, EFD_CLOEXEC);
    return true;
}

static bool replace(int fd, struct memory *memory, struct error *error) {
    eventfd_t handle;
    assert_false(eventfd_read(fd, &handle));
    *memory->data = (char)(handle == unmappable ? 0 : handle);
    return *memory->data || fail(error, BSK_NO_MEMORY, "no room");
}

static bool map(int handle, uint64_t bytes, struct memory *memory, struct error *error) {
    static char pages[WEIGHTS];
    (void)error;
    pages[handle - OLD] = (char)handle;
    *memory = (struct memory){MEMORY_HOST, &pages[handle - OLD], bytes};
    return true;
}

static void unmap(const struct memory *memory) {
    *memory->data = 0;
}

static struct weight_export export_of(int handle) {
    return (struct weight_export){.handle = (uint64_t)handle,
                                  .allocation = (uint64_t)handle,
                                  .allocation_bytes = 1,
                                  .description = &description,
                                  .description_bytes = sizeof description};
}

static bool remap_all(struct error *error) {
    struct weight_move moves[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        moves[i] = (struct weight_move){(uint64_t)(OLD + i), export_of(NEW + i)};
    return direct_remap(&device, moves, WEIGHTS, &(struct allocation_source){open_allocation},
                        error);
}

static void assert_mapped(int first) {
    assert_false(device.weights.is_damaged);
    for (int handle = first; handle < first + WEIGHTS; handle++) {
        const struct mapped_weight *weight =
            table_find(&device.weights.by_handle, (uint64_t)handle);
        assert_non_null(weight);
        assert_int_equal(*weight->packed.data, handle);
    }
}

static int map_old(void **state) {
    static const struct direct_backend backend;
    (void)state;
    device = (struct direct_device){&backend};
    mapped_weights_init(&device.weights, (struct mapper){map, replace, unmap});
    weight_describe(&(struct packed_weight){BSK_DENSE, {BSK_F16}}, &description);
    unmappable = unopenable = 0;
    for (int handle = OLD; handle < OLD + WEIGHTS; handle++) {
        struct weight_export export = export_of(handle);
        assert_works(mapped_weights_add(&device.weights, &export, handle, device.card, &error));
    }
    return 0;
}

static int unmap_all(void **state) {
    (void)state;
    mapped_weights_free(&device.weights);
    return 0;
}

TEST(a_failure_is_undone) {
    unopenable = NEW + 2;
    assert_fails(remap_all(&error), BSK_UNAVAILABLE, "has gone");
    assert_mapped(OLD);
    unopenable = 0;
    unmappable = NEW + 1;
    assert_fails(remap_all(&error), BSK_NO_MEMORY, "no room");
    assert_mapped(OLD);
    unmappable = 0;
    assert_works(remap_all(&error));
    assert_mapped(NEW);
}

TEST(one_that_cannot_be_undone_is_remembered) {
    unmappable = NEW + 1;
    unopenable = OLD;
    assert_fails(remap_all(&error), BSK_NO_MEMORY, "no room");
    assert_true(device.weights.is_damaged);
}

TEST(only_a_graph_holds_on_to_the_old_tuning) {
    struct mapped_weight *weight = mapped_weights_use(&device.weights, OLD);
    weight->tuning.by_class[0] = &(struct variant){0};
    assert_fails(remap_all(&error), BSK_UNSUPPORTED, "the tuning changes");
    weight->users--;
    assert_works(remap_all(&error));
    assert_null(weight->tuning.by_class[0]);
}

#define WITH_OLD_MAPPED(test) cmocka_unit_test_setup_teardown(test, map_old, unmap_all)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_OLD_MAPPED(a_failure_is_undone),
        WITH_OLD_MAPPED(one_that_cannot_be_undone_is_remembered),
        WITH_OLD_MAPPED(only_a_graph_holds_on_to_the_old_tuning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
