/* However a product is cut into parts and ranges, each output is computed exactly once. */

#include "kernels/ops/gemm/dense/panels.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"
#include "kernels/packing/split_k.h"
#include "tests/support/check.h"
#include "verify/random.h"

enum { MOST = 12 }; /* along each axis */

TEST(packed_parts_cover_each_tile_once) {
    struct random random = {1};
    struct group groups[MOST * MOST];
    for (int i = 0; i < MOST * MOST; i++)
        groups[i] = (struct group){.first = i};
    for (int round = 0; round < 500; round++) {
        int64_t batch = 1 + random_below(&random, MOST);
        struct tile_schedule schedule = {{.groups = groups}, .part_groups = 1 + round % 2};
        schedule.rows = 1 + (int32_t)random_below(&random, MOST / schedule.part_groups);
        schedule.layout.group_count = schedule.rows * schedule.part_groups;
        schedule.band_rows = 1 + (int32_t)random_below(&random, schedule.rows);
        schedule.token_blocks = 1 + (int32_t)random_below(&random, MOST);
        bool seen[MOST * MOST][MOST] = {0};
        for (uint32_t i = 0; i < batch * schedule.rows * schedule.token_blocks; i++) {
            struct part part = schedule_part(&schedule, i);
            assert_int_equal(part.first / schedule.layout.group_count, part.batch);
            assert_int_equal(part.first % schedule.part_groups, 0);
            assert_true(part.batch < batch && part.token_block < schedule.token_blocks);
            assert_false(seen[part.first][part.token_block]);
            seen[part.first][part.token_block] = true;
        }
    }
}

enum { MANY_GROUPS = 700 };

static void assert_k_chunks_tile_groups(const struct layout *layout, const struct group *groups,
                                        int count) {
    struct k_chunk by_slot[MOST_SPLIT_K_CHUNKS] = {0};
    int32_t reached[MANY_GROUPS] = {0};
    assert_in_range(layout->split_k.split_k_chunks, 0, MOST_SPLIT_K_CHUNKS);
    for (int32_t i = 0; i < layout->split_k.split_k_chunks; i++)
        by_slot[layout_k_chunk(layout, i).slot] = layout_k_chunk(layout, i);
    for (int32_t i = 0; i < layout->split_k.k_chunks; i++) {
        struct k_chunk start = layout_k_chunk(layout, i);
        assert_int_equal(start.splits > 1, i < layout->split_k.split_k_chunks);
        for (int split = 0;
             (i < layout->split_k.split_groups || start.splits == 1) && split < start.splits;
             split++) {
            struct k_chunk k_chunk = split ? by_slot[start.slot + split] : start;
            assert_int_equal(k_chunk.group, start.group);
            assert_int_equal(k_chunk.first, groups[k_chunk.group].first + reached[k_chunk.group]);
            reached[k_chunk.group] += k_chunk.count;
        }
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(reached[i], groups[i].count);
}

TEST(k_chunks_cover_each_k_tile_once_and_fill_a_card) {
    struct random random = {1};
    for (int round = 0; round < 2000; round++) {
        bool dense = round % 3 == 0;
        int count = 1 + (int)random_below(&random, round % 2 ? MANY_GROUPS : 20);
        int64_t length = random_below(&random, 3000);
        struct packed_weight weight = {.batch = 1,
                                       .type.dtype = round % 5 < 2 ? BSK_INT4 : BSK_BF16,
                                       .form.group_rows =
                                           round % 4 < 2 ? COARSE_GROUP : FINE_GROUP};
        struct group groups[MANY_GROUPS] = {0};
        struct k_chunk k_chunks[MANY_GROUPS + MOST_SPLIT_K_CHUNKS];
        for (int i = 0; i < count; i++) {
            groups[i] = (struct group){
                i, (int32_t)weight.k_tiles,
                (int32_t)(dense ? length : length / (1 + random_below(&random, 50)))};
            weight.k_tiles += groups[i].count;
            weight.longest_group = max64(weight.longest_group, groups[i].count);
        }
        weight.rows = (int64_t)count * weight.form.group_rows;
        struct layout layout = {
            .k_chunks = dense ? NULL : k_chunks,
            .dense_k_tiles = (int32_t)length,
            .split_k = split_k_for(&weight, dense ? NULL : groups, dense ? NULL : k_chunks)};
        assert_k_chunks_tile_groups(&layout, groups, count);
        /* No block has much more than an even share, or than the time of a second kernel. */
        for (int32_t i = 0; i < layout.split_k.k_chunks; i++)
            assert_in_range(layout_k_chunk(&layout, i).count, 0,
                            2 * ceil_div(weight.k_tiles, 88) + 40);
    }
}

static int64_t mark(bool seen[MOST][MOST][MOST], struct dense_box box, int64_t width) {
    for (int64_t b = box.batch; b < box.batch + box.batches; b++) {
        for (int64_t t = box.token; t < box.token + box.tokens; t += DENSE_PANEL) {
            for (int64_t f = box.feature; f < box.feature + box.features; f += width) {
                assert_false(seen[b][t / DENSE_PANEL][f / width]);
                seen[b][t / DENSE_PANEL][f / width] = true;
            }
        }
    }
    return box.batches * box.tokens * box.features;
}

TEST(dense_boxes_cover_each_panel_once) {
    struct random random = {1};
    for (int round = 0; round < 500; round++) {
        struct gemm gemm = {.batch = 1 + (int32_t)random_below(&random, MOST)};
        gemm.out.tokens = 1 + (int32_t)random_below(&random, 4L * DENSE_PANEL);
        gemm.out.features = 1 + (int32_t)random_below(&random, 4L * DENSE_PANEL);
        struct range parts = {0, dense_parts(&gemm)};
        dense_next_box(&gemm, &parts);
        assert_int_equal(parts.begin, parts.end); /* the whole is one call */

        bool seen[MOST][MOST][MOST] = {0};
        int64_t elements = 0;
        for (parts = (struct range){0}; parts.end < dense_parts(&gemm);) {
            parts.end += 1 + random_below(&random, dense_parts(&gemm) - parts.end);
            while (parts.begin < parts.end)
                elements += mark(seen, dense_next_box(&gemm, &parts), dense_panel_features(&gemm));
            assert_int_equal(parts.begin, parts.end);
        }
        assert_int_equal(elements, (int64_t)gemm.batch * gemm.out.tokens * gemm.out.features);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_parts_cover_each_tile_once),
        cmocka_unit_test(k_chunks_cover_each_k_tile_once_and_fill_a_card),
        cmocka_unit_test(dense_boxes_cover_each_panel_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
