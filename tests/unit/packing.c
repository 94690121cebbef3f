/* The packed bytes are those of LAYOUT_VERSION, whether the host or a device's jobs write them. */
#include "tests/support/packing_device.h"

#include "kernels/formats/row.h"
#include "kernels/packing/pack.h"
#include "tests/support/check.h"

#include <inttypes.h>

TEST(the_layout_is_that_of_its_version) {
    assert_int_equal(LAYOUT_VERSION, 4); /* that the checksums are of */
    for (uint64_t i = 0; packing_cases[i].name; i++) {
        const struct packing_case *wanted = &packing_cases[i];
        struct weight_source source = source_create(wanted, i);
        struct packing_result host = packed_by_host(&source);
        uint64_t checksum = host.error.code ? 0 : packed_checksum(&host.packed);
        if (!host.error.code && checksum != wanted->checksum)
            fail_test("%s: the packed weight has changed. If it should, raise LAYOUT_VERSION and "
                      "make the checksum 0x%016" PRIX64,
                      wanted->name, checksum);
        assert_string_equal(host.error.code ? host.error.text : host.packed.form.name,
                            wanted->outcome);
        free(host.packed.data);
        source_free(&source);
    }
}

static bool upload(struct pack_device *device, char *to, const void *from, size_t bytes,
                   struct error *error) {
    (void)device, (void)error;
    memcpy(to, from, bytes);
    return true;
}

static bool download(struct pack_device *device, void *to, const char *from, size_t bytes,
                     struct error *error) {
    return upload(device, to, from, bytes, error);
}

static bool run_cpu(const struct launch *launch, struct error *error) {
    (void)error;
    launch->jobs[0]->op->run_cpu(launch, &(struct kernel_status){0});
    return true;
}

static const struct test_device cpu = {
    {.upload = upload, .download = download}, malloc, free, run_cpu};

TEST(jobs_pack_every_case_as_the_host_does) {
    assert_cases_pack_as_host(&cpu);
}

TEST(jobs_pack_random_weights_as_the_host_does) {
    assert_random_cases_pack_as_host(&cpu, 120);
}

/* A 1x1 matrix in CSR, whose element is given `count` times. */
static struct weight_source repeated(bsk_dtype dtype, uint16_t *values, int32_t count) {
    static int32_t columns[PACK_DEVICE_MOST_REPEATS + 1];
    static int32_t offsets[2];
    offsets[1] = count;
    struct weight_source source = {BSK_BSR,
                                   1,
                                   1,
                                   1,
                                   {values, dtype, 1, {count}, {1}},
                                   {offsets, BSK_I32, 1, {2}, {1}},
                                   {columns, BSK_I32, 1, {count}, {1}}};
    assert_works(weight_source_check(&source, &error));
    return source;
}

TEST(a_sum_that_is_nan_is_always_the_same_one) {
    uint16_t sums[][2] = {{0x7F80, 0xFF80}, {0xFFFF, 0x7F81}, {0x3F80, 0xFFA5}};
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        struct weight_source source = repeated(BSK_BF16, sums[i], 2);
        struct packing_result host = packed_by_host(&source);
        assert_int_equal(host.error.code, BSK_OK);
        assert_memory_equal(host.packed.data, &(uint16_t){0x7FC0}, sizeof(uint16_t));
        free(host.packed.data);
    }
}

TEST(a_device_refuses_too_many_repeats) {
    uint16_t values[PACK_DEVICE_MOST_REPEATS + 1] = {0};
    struct pack_plan plan;
    struct weight_source source = repeated(BSK_F16, values, PACK_DEVICE_MOST_REPEATS);
    assert_works(pack_plan_create(&source, &plan, &error) && pack_suits_device(&plan, &error));
    pack_plan_free(&plan);
    source = repeated(BSK_F16, values, PACK_DEVICE_MOST_REPEATS + 1);
    assert_works(pack_plan_create(&source, &plan, &error));
    assert_fails(pack_on_device(&plan, &(struct pack_device){0}, &error), BSK_UNSUPPORTED,
                 "given 17 times");
    pack_plan_free(&plan);
}

TEST(tiles_that_an_offset_cannot_reach_are_refused) {
    struct pack_plan plan;
    struct weight_source source = {BSK_DENSE, .values = {NULL, BSK_F16, 2, {1 << 19, 1 << 19}},
                                   .type = {BSK_I8_A16}};
    assert_works(weight_source_check(&source, &error));
    assert_fails(pack_plan_create(&source, &plan, &error), BSK_LIMIT, "less than 256 GiB");
    pack_plan_free(&plan);
}

static struct weight_source scattered_k_tile(int percent) {
    return source_create(
        &(struct packing_case){"", 0, 1, 128, 64, BSK_F16, .non_zeros_percent = percent}, 1);
}

/*
 * Reads a weight of one K tile whose header is `header`, and whose other bytes are `inside`. Those
 * past its end are `outside`. Every element must be made of the first kind.
 */
static void read_changed(int percent, enum scattering form, const void *header, size_t bytes,
                         int inside, int outside) {
    struct weight_source source = scattered_k_tile(percent);
    struct packed_weight weight = packed_by_host(&source).packed;
    char *packed = weight.data;
    assert_int_equal(weight.form.scattered, form);
    weight.tables = packed + weight.k_tiles_at;
    weight.data = malloc(1 << 20);
    assert_non_null(weight.data);
    memset(weight.data, outside, 1 << 20);
    memcpy(memset(weight.data, inside, weight.k_tiles_at), header, bytes);
    struct row_reader reader = row_reader_of(&weight);
    for (struct weight_row row = {0}; row.row < weight.rows; row.row++) {
        element elements[K_TILE_COLS];
        row_find_group(&reader.layout, 0, 1, &row);
        for (int col = 0; col < K_TILE_COLS; col += 8)
            row_read_elements(&reader, &row, col, &elements[col]);
        for (int col = 0; col < K_TILE_COLS; col++)
            assert_int_equal(elements[col], inside * 0x101);
    }
    free(weight.data);
    free(packed);
    source_free(&source);
}

/* With every bit set, each element is stored, and each start lies far past its K tile. */
TEST(a_changed_bitmap_is_read_only_within_its_k_tile) {
    read_changed(30, BITMAP, "", 0, 0xFF, 0x55);
}

/* Each list goes on far past its K tile, whose own entries are all zeros. */
TEST(a_changed_list_is_read_only_within_its_k_tile) {
    struct tiled_coo_header header;
    for (int i = 0; i < GROUP_CELLS; i++)
        header.lists[i] = (struct tiled_coo_list){0, UINT16_MAX};
    read_changed(5, TILED_COO, &header, sizeof header, 0, 0xFF);
}

TEST(only_nearly_paired_groups_get_empty_k_tiles) {
    for (int percent = 5; percent <= 20; percent += 15) {
        struct weight_source source = source_create(
            &(struct packing_case){"", 0, 2, 1024, 4096, BSK_F16, .blocks = {32, 32, percent}}, 1);
        struct packed_weight weight = packed_by_host(&source).packed;
        struct layout layout = layout_of(&weight);
        int empty = 0;
        for (int i = 0; i < weight.k_tiles; i++)
            empty += !layout.k_tiles[i].strips;
        assert_int_equal(weight.paired_groups, percent == 20);
        assert_int_equal(empty > 0, weight.paired_groups);
        free(weight.data);
        source_free(&source);
    }
}

static bool discard(struct weight_sink *sink, const void *bytes, size_t count,
                    struct error *error) {
    (void)sink, (void)bytes, (void)count, (void)error;
    return true;
}

TEST(values_that_outgrow_their_plan_are_refused) {
    for (int percent = 5; percent <= 30; percent += 25) {
        struct weight_source source = scattered_k_tile(percent);
        struct pack_plan plan;
        assert_works(pack_plan_create(&source, &plan, &error));
        memset(source.values.data, 1, sizeof(element[128][64]));
        assert_fails(pack_on_host(&plan, &(struct weight_sink){.write = discard}, &error),
                     BSK_INVALID, "changed");
        pack_plan_free(&plan);
        source_free(&source);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_layout_is_that_of_its_version),
        cmocka_unit_test(jobs_pack_every_case_as_the_host_does),
        cmocka_unit_test(jobs_pack_random_weights_as_the_host_does),
        cmocka_unit_test(a_sum_that_is_nan_is_always_the_same_one),
        cmocka_unit_test(a_device_refuses_too_many_repeats),
        cmocka_unit_test(tiles_that_an_offset_cannot_reach_are_refused),
        cmocka_unit_test(a_changed_bitmap_is_read_only_within_its_k_tile),
        cmocka_unit_test(a_changed_list_is_read_only_within_its_k_tile),
        cmocka_unit_test(only_nearly_paired_groups_get_empty_k_tiles),
        cmocka_unit_test(values_that_outgrow_their_plan_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
