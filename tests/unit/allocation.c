/* Where a large model's weights go, on a device that only counts. */
#include "daemon/core/allocation.h"
#include "tests/support/check.h"

enum { BLOCKS = 32, PER_BLOCK = 7, WEIGHTS = BLOCKS * PER_BLOCK + 2 };

static bool pretend(struct backend_device *hardware, uint64_t bytes, uint64_t used,
                    struct memory *memory, struct error *error) {
    (void)hardware, (void)memory, (void)error;
    assert_true(used <= bytes && bytes % BACKEND_PAGE_BYTES == 0);
    return true;
}

/* Of Llama 3 8B, in 16 bits. */
static uint64_t bytes_of(int weight) {
    static const uint64_t mib[PER_BLOCK] = {32, 8, 8, 32, 112, 112, 112};
    return (weight == 0 || weight == WEIGHTS - 1 ? 1002 : mib[(weight - 1) % PER_BLOCK]) << 20;
}

/* A client pays for each allocation when it maps the model, and again at each update. */
TEST(a_large_model_has_few_allocations_and_little_waste) {
    static const struct backend backend = {.allocate_exported = pretend};
    static struct backend_device hardware = {&backend};
    static struct device device = {.hardware = &hardware};
    static struct account owner = {.rights[QUOTA_WEIGHT_MEMORY] = UINT64_C(1) << 40};
    static struct placement places[WEIGHTS];
    static struct allocation_pool *pool;
    uint64_t total = 0;
    assert_works(allocation_pool_create(
        (struct allocation_pool){&device, &owner, .is_models = true}, &pool, &error));
    for (int i = 0; i < WEIGHTS; i++) {
        struct allocation *spare = NULL;
        assert_works(allocation_pool_place(pool, bytes_of(i), (struct precedent){0}, &places[i],
                                           &spare, &error));
        total += bytes_of(i);
        assert_true(places[i].offset + bytes_of(i) <= places[i].allocation->bytes);
        for (int j = 0; j < i; j++)
            assert_true(places[j].allocation != places[i].allocation ||
                        places[j].offset + bytes_of(j) <= places[i].offset);
    }
    assert_in_range(device.allocations, 1, WEIGHTS / 4);
    assert_in_range(device.allocated_bytes, total, total + total / 25);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_model_has_few_allocations_and_little_waste)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
