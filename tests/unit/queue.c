/* Priorities, shares and slices, on a simulated device with a simulated clock. */
#include "daemon/scheduler/queue.h"
#include "base/clock.h"
#include "kernels/ops/op.h"
#include "tests/support/check.h"

#define SLICE_NS (250 * MICROSECOND)
#define PART_NS (10 * MICROSECOND)

enum { MAX_SHARE = 100 };

/* A client with one job. If it floods, the job is queued again as it ends. */
struct fake_client {
    struct user_share user;
    struct client_state client;
    struct job job;
    struct run run;
    bool floods;
    int64_t parts_run, finished_at;
};

static struct world {
    struct queue queue;
    int64_t now, free_at, ends[BACKEND_SLOTS];
    int launches;
} world;

static bool launch(struct backend_device *device, const struct device_launch *queued,
                   struct error *error) {
    (void)device;
    (void)error;
    struct fake_client *fake = CONTAINER_OF(queued->launch.jobs[0], struct fake_client, job);
    int64_t parts = queued->launch.parts.end - queued->launch.parts.begin;
    assert_int_equal(queued->launch.parts.begin, fake->parts_run % fake->job.parts);
    fake->parts_run += parts;
    world.ends[queued->slot] = world.free_at = max64(world.free_at, world.now) + parts * PART_NS;
    world.launches++;
    return true;
}

static enum launch_state poll(struct backend_device *device, const struct device_launch *queued,
                              struct launch_result *result) {
    (void)device;
    static const struct kernel_status no_fault;
    result->statuses = &no_fault;
    return world.now < world.ends[queued->slot] ? LAUNCH_RUNNING : LAUNCH_SUCCEEDED;
}

static void start(struct fake_client *fake) {
    fake->finished_at = NEVER;
    queue_add(&world.queue, &fake->run, world.now);
}

static void finished(struct queue *queue, struct run *run) {
    (void)queue;
    struct fake_client *fake = CONTAINER_OF(run, struct fake_client, run);
    fake->finished_at = world.now;
    if (fake->floods)
        start(fake);
}

static int setup(void **state) {
    (void)state;
    static const struct backend backend = {.launch = launch, .poll = poll};
    static struct backend_device device = {&backend, .speed = {1, 1, 1}};
    world = (struct world){.queue = {&device, SLICE_NS, finished}};
    scheduler_init(&world.queue.scheduler);
    cohorts_init(&world.queue.cohorts, (struct cohort_waits){0});
    return 0;
}

/* The job's stated cost is `understatement` times too low. */
static void join(struct fake_client *fake, bsk_priority priority, uint32_t share, int64_t parts,
                 double understatement) {
    static const struct op op = {0};
    *fake =
        (struct fake_client){.client.id = (uintptr_t)fake,
                             .job = {.op = &op,
                                     .parts = parts,
                                     .cost = {(double)(parts * PART_NS) / understatement, 0, 1}},
                             .run = {.client = &fake->client, .jobs = &fake->job, .count = 1}};
    user_share_init(&fake->user, MAX_SHARE);
    tenant_init(&fake->client.tenant, &fake->user, priority, share);
    world.queue.connected[priority]++;
}

static void flood(struct fake_client *fake) {
    fake->floods = true;
    start(fake);
}

static void pass(int64_t ns) {
    for (int64_t end = world.now + ns; world.now < end; world.now += MICROSECOND)
        while (queue_poll(&world.queue, world.now) || queue_launch(&world.queue, world.now))
            continue;
}

static void assert_ratio(const struct fake_client *a, const struct fake_client *b, int ratio) {
    assert_in_range(100 * a->parts_run / b->parts_run, 95 * ratio, 105 * ratio);
}

TEST(shares_hold_whatever_the_jobs_sizes_and_stated_costs) {
    struct fake_client three[4]; /* one client's, so that some are always waiting */
    struct fake_client one;
    join(&one, BSK_PRIORITY_NORMAL, 1, 1000, 3);
    flood(&one);
    for (size_t i = 0; i < COUNT_OF(three); i++) {
        join(&three[i], BSK_PRIORITY_NORMAL, 3, 7, 1);
        three[i].run.client = &three[0].client;
        flood(&three[i]);
    }
    pass(SECOND);
    three[0].parts_run *= (int64_t)COUNT_OF(three);
    assert_ratio(three, &one, 3);
}

/* One user's clients, against another user with one client and half of the greatest share. */
static void assert_users_ratio(size_t count, uint32_t share, int ratio) {
    static struct fake_client many[40];
    struct fake_client other;
    setup(NULL);
    join(&other, BSK_PRIORITY_NORMAL, MAX_SHARE / 2, 1000, 1);
    flood(&other);
    for (size_t i = 0; i < count; i++) {
        join(&many[i], BSK_PRIORITY_NORMAL, share, 1000, 1);
        many[i].client.tenant.user = &many[0].user;
        flood(&many[i]);
    }
    pass(SECOND);
    assert_ratio(&many[0], &many[count - 1], 1);
    for (size_t i = 1; i < count; i++)
        many[0].parts_run += many[i].parts_run;
    assert_ratio(many, &other, ratio);
}

TEST(a_users_shares_add_up_to_no_more_than_its_max_share) {
    assert_users_ratio(2, MAX_SHARE / 4, 1);
    assert_users_ratio(4, MAX_SHARE / 4, 2);
    assert_users_ratio(40, MAX_SHARE, 2);
}

TEST(the_lowest_class_never_starves) {
    struct fake_client clients[3];
    for (int i = 0; i < 3; i++) {
        join(&clients[i], (bsk_priority)(BSK_PRIORITY_LOW + i), 1, 100000, 1);
        flood(&clients[i]);
    }
    pass(4 * SECOND);
    assert_ratio(&clients[2], &clients[1], 16);
    assert_ratio(&clients[1], &clients[0], 16);
}

TEST(an_urgent_job_gets_into_a_long_one) {
    struct fake_client long_one;
    struct fake_client urgent;
    join(&long_one, BSK_PRIORITY_NORMAL, 100, 100000, 1);
    join(&urgent, BSK_PRIORITY_HIGH, 1, 1, 1);
    start(&long_one);
    for (int i = 0; i < 200; i++) {
        int64_t asked_at = world.now;
        start(&urgent);
        pass(1013 * MICROSECOND);
        assert_in_range(urgent.finished_at - asked_at, PART_NS, SLICE_NS * 5 / 4);
    }
    assert_true(long_one.finished_at == NEVER);
    assert_in_range((long_one.parts_run + urgent.parts_run) * PART_NS, world.now * 99 / 100,
                    world.now + 2 * SLICE_NS);
}

TEST(idling_earns_no_credit) {
    struct fake_client early;
    struct fake_client late;
    join(&early, BSK_PRIORITY_NORMAL, 1, 100000, 1);
    join(&late, BSK_PRIORITY_NORMAL, 1, 100000, 1);
    flood(&early);
    pass(300 * MILLISECOND);
    int64_t head_start = early.parts_run;
    flood(&late);
    pass(300 * MILLISECOND);
    early.parts_run -= head_start;
    assert_ratio(&early, &late, 1);
}

TEST(a_lone_client_gets_long_slices) {
    struct fake_client alone;
    join(&alone, BSK_PRIORITY_NORMAL, 1, 1000, 1);
    start(&alone);
    pass(11 * MILLISECOND);
    assert_int_equal(alone.finished_at, 1000 * PART_NS);
    assert_int_equal(world.launches, 3);
}

TEST(a_client_that_has_gone_is_dropped_midway) {
    struct fake_client fake;
    join(&fake, BSK_PRIORITY_NORMAL, 1, 100000, 1);
    start(&fake);
    pass(MILLISECOND);
    fake.client.gone = true;
    pass(10 * MILLISECOND);
    assert_int_equal(fake.run.error.code, BSK_UNAVAILABLE);
    assert_true(queue_is_empty(&world.queue));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(shares_hold_whatever_the_jobs_sizes_and_stated_costs, setup),
        cmocka_unit_test(a_users_shares_add_up_to_no_more_than_its_max_share),
        cmocka_unit_test_setup(the_lowest_class_never_starves, setup),
        cmocka_unit_test_setup(an_urgent_job_gets_into_a_long_one, setup),
        cmocka_unit_test_setup(idling_earns_no_credit, setup),
        cmocka_unit_test_setup(a_lone_client_gets_long_slices, setup),
        cmocka_unit_test_setup(a_client_that_has_gone_is_dropped_midway, setup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
