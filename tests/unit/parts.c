/* However a product is cut into parts and ranges, each output is computed exactly once. */
#include "kernels/bsr/layout.h"
#include "kernels/dense/plan.h"
#include "tests/support/check.h"
#include "verify/random.h"

enum { MOST = 12 }; /* along each axis */

TEST(block_sparse_parts_cover_each_tile_once) {
    struct random random = {1};
    struct bsr_row rows[MOST * MOST];
    for (int i = 0; i < MOST * MOST; i++)
        rows[i] = (struct bsr_row){.first = i};
    for (int round = 0; round < 500; round++) {
        int64_t batch = 1 + random_below(&random, MOST);
        struct bsr_plan plan = {.rows = rows,
                                .row_count = 1 + (int32_t)random_below(&random, MOST)};
        plan.group_rows = 1 + (int32_t)random_below(&random, plan.row_count);
        plan.token_blocks = 1 + (int32_t)random_below(&random, MOST);
        bool seen[MOST * MOST][MOST] = {0};
        for (uint32_t i = 0; i < batch * plan.row_count * plan.token_blocks; i++) {
            struct bsr_part part = bsr_part_at(&plan, i);
            assert_int_equal(part.row.first / plan.row_count, part.batch);
            assert_true(part.batch < batch && part.token_block < plan.token_blocks);
            assert_false(seen[part.row.first][part.token_block]);
            seen[part.row.first][part.token_block] = true;
        }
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
        cmocka_unit_test(block_sparse_parts_cover_each_tile_once),
        cmocka_unit_test(dense_boxes_cover_each_panel_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
