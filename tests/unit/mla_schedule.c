/* MLA's two schedules, followed on the host as the kernels follow them. */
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
        assert_int_equal(worker, split.first + done[index].segments++);
        assert_int_equal(mla_segment_is_whole(segment), split.first == split.last);
        done[index].tiles = segment.end;
        if (!mla_segment_is_whole(segment)) {
            assert_int_equal(segment.partial, mla_partial_index(worker, worker == split.first));
            assert_false(partial_used[segment.partial % 2]);
            partial_used[segment.partial % 2] = true;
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
            assert_int_equal(done[i].segments, split.last - split.first + 1);
        }
    }
}

/* Scratch memory is laid out for the most chunks of the longest sequence that a table allows. */
TEST(chunks_cover_a_sequence_and_a_shorter_one_has_room) {
    const int32_t rows[] = {1, 16, 32, 33, 128, 1000, MLA_MAX_TOKENS * MLA_MAX_HEADS};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        int32_t room = 0;
        for (int32_t length = 0; length <= MLA_MAX_LENGTH; length += 1 + length / 200) {
            assert_in_range(mla_most_chunks(length, rows[i]), room,
                            MLA_MOST_PARTIAL_ROWS / rows[i]);
            room = mla_most_chunks(length, rows[i]);
            int32_t chunks = mla_chunks(length, rows[i]);
            assert_in_range(chunks, 1, room);
            int32_t done = 0;
            for (int32_t index = 7; index < 7 + chunks; index++) {
                struct mla_segment chunk =
                    mla_chunk_of(0, (struct mla_sequence){7, length}, index, rows[i]);
                assert_true(mla_segment_exists(chunk) && chunk.first == done);
                assert_int_equal(mla_segment_is_whole(chunk), chunks == 1);
                done = chunk.end;
            }
            assert_int_equal(done, mla_tiles(length));
        }
    }
}

/* A part cannot be less than that. */
TEST(a_launch_has_room_for_the_longest_lists_of_one_entry) {
    for (int32_t heads = 1; heads <= MLA_MAX_HEADS; heads++) {
        struct mla_decode decode = {.tokens = 1, .heads = heads, .table.longest = MLA_MAX_LIST};
        assert_true(mla_chunked_sequences(&decode) >= MLA_MAX_TOKENS);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_has_one_worker_and_the_work_is_even),
        cmocka_unit_test(chunks_cover_a_sequence_and_a_shorter_one_has_room),
        cmocka_unit_test(a_launch_has_room_for_the_longest_lists_of_one_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
