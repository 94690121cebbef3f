/* Tensor arithmetic and containers, against brute force. */
#include "base/arena.h"
#include "base/table.h"
#include "base/tensor.h"
#include "tests/support/check.h"
#include "verify/random.h"

TEST(extent_and_injectivity_agree_with_enumeration) {
    struct random random = {1};
    int injective = 0;
    for (int round = 0; round < 5000; round++) {
        bsk_tensor tensor = {.dtype = BSK_F32,
                             .rank = 1 + (int32_t)random_below(&random, BSK_MAX_RANK)};
        for (int axis = 0; axis < tensor.rank; axis++) {
            tensor.shape[axis] = random_below(&random, 5);
            tensor.stride[axis] = random_below(&random, 30);
        }
        bool seen[4 * 30 * BSK_MAX_RANK] = {0};
        bool collides = false;
        int64_t end = 0;
        for (int64_t i = 0; i < tensor_elements(&tensor); i++) {
            int64_t at = 0;
            for (int64_t axis = 0, rest = i; axis < tensor.rank; rest /= tensor.shape[axis++])
                at += rest % tensor.shape[axis] * tensor.stride[axis];
            collides |= seen[at];
            seen[at] = true;
            end = max64(end, at + 1);
        }
        uint64_t bytes;
        assert_works(tensor_measure(&tensor, &bytes, &error));
        assert_int_equal(bytes, 4 * end);
        assert_false(collides && tensor_is_injective(&tensor));
        injective += tensor_is_injective(&tensor);
    }
    assert_in_range(injective, 1000, 4900);
}

TEST(huge_tensors_are_refused_even_when_empty) {
    uint64_t bytes;
    bsk_tensor tensor = {.dtype = BSK_F16, .rank = 3, .shape = {0, INT64_MAX, INT64_MAX}};
    assert_fails(tensor_measure(&tensor, &bytes, &error), BSK_INVALID, "2^48");
    tensor = (bsk_tensor){.dtype = BSK_F16, .rank = 1, .shape = {5}, .stride = {INT64_C(1) << 62}};
    assert_fails(tensor_measure(&tensor, &bytes, &error), BSK_INVALID, "2^48");
}

TEST(a_table_behaves_as_a_map) {
    char values[64];
    bool present[64] = {0};
    struct table table = {0};
    struct random random = {1};
    for (int round = 0; round < 5000; round++) {
        uint64_t key = random_bits(&random) % 64;
        int floor = (int)key;
        while (floor >= 0 && !present[floor])
            floor--;
        assert_ptr_equal(table_floor(&table, key), floor < 0 ? NULL : &values[floor]);
        assert_ptr_equal(table_find(&table, key), present[key] ? &values[key] : NULL);
        assert_ptr_equal(table_remove(&table, key), present[key] ? &values[key] : NULL);
        present[key] = !present[key];
        if (present[key])
            assert_works(table_insert(&table, key, &values[key], &error));
    }
    table_free(&table);
}

TEST(an_arena_stops_at_its_cap) {
    struct arena arena = {.cap = 1 << 16};
    assert_null(arena_alloc(&arena, SIZE_MAX));
    int count = 0;
    for (void *memory; (memory = arena_alloc(&arena, 1000)); count++)
        assert_int_equal((uintptr_t)memory % 16, 0);
    assert_int_equal(count, 64);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(extent_and_injectivity_agree_with_enumeration),
        cmocka_unit_test(huge_tensors_are_refused_even_when_empty),
        cmocka_unit_test(a_table_behaves_as_a_map),
        cmocka_unit_test(an_arena_stops_at_its_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
