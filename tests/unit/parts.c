/* However a product is cut into parts and ranges, each output is computed exactly once. */

#include "kernels/ops/gemm/dense/plan.h"
#include "kernels/ops/gemm/packed/plan.h"
#include "kernels/packing/cut.h"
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
        struct plan plan = {{.groups = groups}, .part_groups = 1 + round % 2};
        plan.rows = 1 + (int32_t)random_below(&random, MOST / plan.part_groups);
        plan.layout.group_count = plan.rows * plan.part_groups;
        plan.band_rows = 1 + (int32_t)random_below(&random, plan.rows);
        plan.token_blocks = 1 + (int32_t)random_below(&random, MOST);
        bool seen[MOST * MOST][MOST] = {0};
        for (uint32_t i = 0; i < batch * plan.rows * plan.token_blocks; i++) {
            struct part part = plan_part(&plan, i);
            assert_int_equal(part.first / plan.layout.group_count, part.batch);
            assert_int_equal(part.first % plan.part_groups, 0);
            assert_true(part.batch < batch && part.token_block < plan.token_blocks);
            assert_false(seen[part.first][part.token_block]);
            seen[part.first][part.token_block] = true;
        }
    }
}

enum { MANY_GROUPS = 700 };

static void assert_pieces_tile_groups(const struct layout *layout, const struct group *groups,
                                      int count) {
    struct piece by_slot[MOST_SPLIT_PIECES] = {0};
    int32_t reached[MANY_GROUPS] = {0};
    assert_in_range(layout->cut.split_pieces, 0, MOST_SPLIT_PIECES);
    for (int32_t i = 0; i < layout->cut.split_pieces; i++)
        by_slot[layout_piece(layout, i).slot] = layout_piece(layout, i);
    for (int32_t i = 0; i < layout->cut.pieces; i++) {
        struct piece start = layout_piece(layout, i);
        assert_int_equal(start.ways > 1, i < layout->cut.split_pieces);
        for (int way = 0; (i < layout->cut.split_groups || start.ways == 1) && way < start.ways;
             way++) {
            struct piece piece = way ? by_slot[start.slot + way] : start;
            assert_int_equal(piece.group, start.group);
            assert_int_equal(piece.first, groups[piece.group].first + reached[piece.group]);
            reached[piece.group] += piece.count;
        }
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(reached[i], groups[i].count);
}

TEST(pieces_cover_each_step_once_and_fill_a_card) {
    struct random random = {1};
    for (int round = 0; round < 2000; round++) {
        bool dense = round % 3 == 0;
        int count = 1 + (int)random_below(&random, round % 2 ? MANY_GROUPS : 20);
        int64_t length = random_below(&random, 3000);
        struct packed_weight weight = {
            .batch = 1, .form.group_rows = round % 4 < 2 ? COARSE_GROUP : FINE_GROUP};
        struct group groups[MANY_GROUPS] = {0};
        struct piece pieces[MANY_GROUPS + MOST_SPLIT_PIECES];
        for (int i = 0; i < count; i++) {
            groups[i] = (struct group){
                i, dense ? 0 : (int32_t)weight.steps,
                (int32_t)(dense ? length : length / (1 + random_below(&random, 50)))};
            weight.steps += groups[i].count;
            weight.longest_group = max64(weight.longest_group, groups[i].count);
        }
        weight.rows = (int64_t)count * weight.form.group_rows;
        struct layout layout = {
            .pieces = dense ? NULL : pieces,
            .dense_steps = (int32_t)length,
            .cut = cut_groups(&weight, dense ? NULL : groups, dense ? NULL : pieces)};
        assert_pieces_tile_groups(&layout, groups, count);
        assert_true(layout.cut.pieces >= min64(88, weight.steps / 16));
    }
}

static int64_t mark(bool seen[MOST][MOST][MOST], struct dense_box box) {
    for (int64_t b = box.batch; b < box.batch + box.batches; b++) {
        for (int64_t t = box.token; t < box.token + box.tokens; t += DENSE_PANEL) {
            for (int64_t f = box.feature; f < box.feature + box.features; f += DENSE_PANEL) {
                assert_false(seen[b][t / DENSE_PANEL][f / DENSE_PANEL]);
                seen[b][t / DENSE_PANEL][f / DENSE_PANEL] = true;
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
                elements += mark(seen, dense_next_box(&gemm, &parts));
            assert_int_equal(parts.begin, parts.end);
        }
        assert_int_equal(elements, (int64_t)gemm.batch * gemm.out.tokens * gemm.out.features);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_parts_cover_each_tile_once),
        cmocka_unit_test(pieces_cover_each_step_once_and_fill_a_card),
        cmocka_unit_test(dense_boxes_cover_each_panel_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
