/* The line of tiles that MLA's workers share, followed on the host as the kernels follow it. */
#include "kernels/ops/mla_decode/schedule.h"
#include "tests/support/check.h"
#include "verify/random.h"

enum { MOST_SEQUENCES = 400 };

struct progress {
    int32_t tiles, segments;
};

static void follow_worker(const struct mla_sequence *sequences, int32_t batch, int32_t worker,
                          int32_t tiles_per_worker, struct progress *done) {

    int32_t index = 0;
    while (index < batch &&
           sequences[index].start + mla_tiles(sequences[index].length) <= worker * tiles_per_worker)
        index++;
    bool partial_used[2] = {0};
    for (; index < batch; index++) {
        struct mla_segment segment =
            mla_segment_of(index, sequences[index], worker, tiles_per_worker);
        struct mla_split split = mla_split_of(index, sequences[index], tiles_per_worker);
        if (!mla_segment_exists(segment))
            return;
        assert_int_equal(segment.first, done[index].tiles);
        assert_int_equal(worker, split.first_worker + done[index].segments++);
        assert_int_equal(mla_segment_is_whole(segment), split.first_worker == split.last_worker);
        done[index].tiles = segment.end;
        if (!mla_segment_is_whole(segment)) {
            assert_false(partial_used[segment.first == 0]);
            partial_used[segment.first == 0] = true;
        }
    }
}

TEST(every_tile_has_one_worker_and_the_work_is_even) {
    struct random random = {1};
    for (int round = 0; round < 2000; round++) {
        struct mla_sequence sequences[MOST_SEQUENCES];
        struct progress done[MOST_SEQUENCES] = {0};
        int32_t batch = 1 + (int32_t)random_below(&random, round % 3 ? MOST_SEQUENCES : 4);
        int32_t workers = 1 + (int32_t)random_below(&random, MLA_MAX_WORKERS);
        int32_t longest = 1 << random_below(&random, 21);
        int32_t tiles = 0;
        int32_t most = 0;
        for (int32_t i = 0; i < batch; i++) {
            sequences[i].length = round % 2 ? longest : (int32_t)random_below(&random, longest + 1);
            tiles += mla_tiles(sequences[i].length);
            most = (int32_t)max64(most, mla_tiles(sequences[i].length));
        }
        struct mla_line line = mla_line_for(batch, tiles, most, workers);
        if (line.tiles_per_worker < 1)
            fail_test("a stretch of %d", line.tiles_per_worker);
        assert_true(line.tiles_per_worker <=
                    ceil_div(tiles + batch * MLA_START_COST, workers) + MLA_REDUCE_COST);
        for (int32_t i = 0, start = 0; i < batch; start += mla_room(line, sequences[i++].length))
            sequences[i].start = start;
        for (int32_t worker = 0; worker < workers; worker++)
            follow_worker(sequences, batch, worker, line.tiles_per_worker, done);
        for (int32_t i = 0; i < batch; i++) {
            struct mla_split split = mla_split_of(i, sequences[i], line.tiles_per_worker);
            assert_int_equal(done[i].tiles, mla_tiles(sequences[i].length));
            assert_int_equal(done[i].segments, split.last_worker - split.first_worker + 1);
        }
    }
}

TEST(the_reciprocal_divides_exactly) {
    const int32_t sizes[] = {1, 16, 48, 80, 1008, 65520, MLA_MAX_LENGTH - 16, INT32_MAX - 15};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (uint64_t token = 0; token < MLA_MAX_LENGTH; token++)
            assert_true(token * (uint64_t)mla_page_reciprocal(sizes[i]) >> MLA_RECIPROCAL_BITS ==
                        token / (uint64_t)sizes[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_has_one_worker_and_the_work_is_even),
        cmocka_unit_test(the_reciprocal_divides_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
