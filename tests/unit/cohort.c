/* Who waits for whom, and for how long, by a simulated clock. */
#include "daemon/scheduler/cohort.h"
#include "base/clock.h"
#include "tests/support/check.h"

#define STEP_WAIT (25 * MILLISECOND)
#define RUN_WAIT (20 * MICROSECOND)

enum { A, B, C, CLIENTS };

static const struct job starts[] = {{.cohort = 1}, {.cohort = 2}};
static const struct job later;

static struct cohorts cohorts;
static struct client_state clients[CLIENTS];
static struct run runs[CLIENTS];
static int64_t now;

static int setup(void **state) {
    (void)state;
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = (struct client_state){(uint64_t)i + 1};
    cohorts_init(&cohorts, (struct cohort_waits){STEP_WAIT, RUN_WAIT});
    return 0;
}

static int teardown(void **state) {
    (void)state;
    cohorts_free(&cohorts);
    return 0;
}

/* These two give a bit for each client whose run is released. */
static unsigned pass(int64_t ns) {
    unsigned released = 0;
    now += ns;
    for (const struct run *run; (run = cohorts_release(&cohorts, now));)
        released |= 1U << (run - runs);
    return released;
}

static unsigned ring(int client, const struct job *job) {
    runs[client] = (struct run){.client = &clients[client], .jobs = job, .count = 1};
    cohorts_admit(&cohorts, &runs[client], now);
    return pass(0);
}

static void bring_all_into_step(void) {
    assert_int_equal(ring(A, starts), 1);
    assert_int_equal(ring(B, starts), 0);
    assert_int_equal(ring(A, &later), 1);
    assert_int_equal(ring(C, starts), 0);
    assert_int_equal(pass(STEP_WAIT / 2), 0);
    assert_int_equal(ring(A, starts), 7);
}

TEST(a_client_that_stops_after_a_whole_step_is_waited_for_only_briefly) {
    static const struct job whole = {.cohort = 1, .ends_step = true};
    assert_int_equal(ring(A, &whole), 1);
    assert_int_equal(ring(B, &whole), 0);
    assert_int_equal(pass(STEP_WAIT / 2), 0); /* A's step is still running */
    cohorts_note_end(&cohorts, &runs[A], now);
    assert_int_equal(pass(STEP_WAIT / 10), 0);
    assert_int_equal(ring(A, &whole), 3);
    for (int client = A; client <= B; client++)
        cohorts_note_end(&cohorts, &runs[client], now);
    assert_int_equal(ring(B, &whole), 0);
    assert_int_equal(pass(STEP_WAIT / 8 - 1), 0);
    assert_int_equal(pass(1), 2);
}

TEST(nobody_waits_for_strangers) {
    for (int i = 0; i < 3; i++) {
        assert_int_equal(ring(A, &starts[0]), 1);
        assert_int_equal(ring(B, &starts[1]), 2);
        assert_int_equal(ring(C, &later), 4);
        assert_int_equal(ring(A, &later), 1);
    }
}

TEST(nobody_waits_for_another_class) {
    clients[A].tenant.priority = BSK_PRIORITY_HIGH;
    clients[B].tenant.priority = BSK_PRIORITY_LOW;
    for (int i = 0; i < 3; i++) {
        assert_int_equal(ring(B, starts), 2);
        assert_int_equal(ring(A, starts), 1);
        assert_int_equal(ring(A, &later), 1);
    }
}

static unsigned disconnect(int client) {
    clients[client].gone = true;
    cohorts_remove(&cohorts, &clients[client]);
    return pass(0);
}

TEST(nobody_waits_for_a_client_that_has_disconnected) {
    bring_all_into_step();
    assert_int_equal(ring(A, starts) | ring(B, starts), 0);
    assert_int_equal(disconnect(B), 2);
    assert_int_equal(disconnect(C), 1);
    assert_int_equal(ring(C, starts), 4); /* a run that was on its way */
    assert_int_equal(ring(A, starts), 1);
}

TEST(later_runs_wait_briefly_from_the_last_arrival) {
    bring_all_into_step();
    assert_int_equal(ring(B, &later) | pass(RUN_WAIT - 1) | ring(C, &later) | pass(RUN_WAIT - 1),
                     0);
    assert_int_equal(ring(A, &later), 7);
    assert_int_equal(ring(A, &later) | ring(B, &later), 0);
    assert_int_equal(pass(RUN_WAIT), 3);
    assert_int_equal(ring(A, &later), 0);
    assert_int_equal(ring(B, &later), 3); /* C is two behind */
    assert_int_equal(ring(C, &later), 4);
}

TEST(a_dead_member_costs_one_wait) {
    bring_all_into_step();
    assert_int_equal(ring(A, starts) | pass(RUN_WAIT) | ring(B, starts), 0);
    assert_int_equal(pass(STEP_WAIT - RUN_WAIT - 1), 0);
    assert_int_equal(pass(1), 3);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(ring(A, starts), 0);
        assert_int_equal(ring(B, starts), 3);
    }
    assert_false(cohorts_hold_any(&cohorts));
}

TEST(a_slow_member_costs_ever_fewer) {
    int waits = 0;
    ring(A, starts);
    for (int step = 0; step < 400; step++) {
        if (step % 4 == 0)
            assert_int_equal(ring(B, starts), 0);
        if (!ring(A, starts)) {
            assert_int_equal(pass(STEP_WAIT), 1);
            waits++;
        }
    }
    assert_in_range(waits, 1, 7);
}

TEST(a_member_that_is_only_just_in_time_is_left_behind_too) {
    bring_all_into_step();
    assert_int_equal(ring(A, starts) | ring(B, starts) | pass(STEP_WAIT - 1), 0);
    assert_int_equal(ring(C, starts), 7);
    assert_int_equal(ring(A, starts), 0);
    assert_int_equal(ring(B, starts), 3);
}

TEST(the_long_quiet_are_forgotten) {
    bring_all_into_step();
    pass(2 * SECOND);
    assert_int_equal(ring(A, starts), 1);
    assert_int_equal(cohorts.members.count, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(nobody_waits_for_strangers, setup, teardown),
        cmocka_unit_test_setup_teardown(
            a_client_that_stops_after_a_whole_step_is_waited_for_only_briefly, setup, teardown),
        cmocka_unit_test_setup_teardown(nobody_waits_for_another_class, setup, teardown),
        cmocka_unit_test_setup_teardown(nobody_waits_for_a_client_that_has_disconnected, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(later_runs_wait_briefly_from_the_last_arrival, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(a_dead_member_costs_one_wait, setup, teardown),
        cmocka_unit_test_setup_teardown(a_slow_member_costs_ever_fewer, setup, teardown),
        cmocka_unit_test_setup_teardown(a_member_that_is_only_just_in_time_is_left_behind_too,
                                        setup, teardown),
        cmocka_unit_test_setup_teardown(the_long_quiet_are_forgotten, setup, teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
