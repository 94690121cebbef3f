/* Clients that misbehave. Meanwhile and afterwards, another is served as ever. */
#include "client/lib/client.h"
#include "tests/support/daemon.h"
#include "tests/support/raw.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static struct memory_target bystander;

static void assert_others_go_on(void) {
    struct counter counter;
    counter_create(bystander, &counter);
    for (int i = 0; i < 20; i++)
        assert_ok(bsk_plan_run(bystander.client, counter.plan));
    assert_int_equal(counter_read(&counter), 20);
    counter_destroy(&counter);
    assert_serves(bystander);
}

static struct frame_writer frame_of(Wire__Request request) {
    struct frame_writer writer = {0};
    request.id = 1;
    assert_works(frame_append(&writer, &request.base, 0, &error));
    return writer;
}

TEST(one_that_stops_reading) {
    struct raw raw;
    struct frame_writer frame =
        frame_of(REQUEST(GET_STATUS, get_status, &(Wire__Empty){MESSAGE(empty)}));
    raw_open(&raw);
    int sent = 0;
    while (poll(&(struct pollfd){raw.socket.fd, POLLOUT}, 1, 1000)) {
        raw_write(&raw, frame.bytes.data, frame_backlog(&frame));
        assert_true(++sent < 1000000); /* so the daemon has stopped reading too */
    }
    assert_others_go_on();
    while (sent--)
        assert_int_equal(raw_receive(&raw)->body_case, WIRE__REPLY__BODY_STATUS);
    frame_writer_free(&frame);
    raw_close(&raw);
}

TEST(one_that_sends_a_byte_at_a_time) {
    struct raw raw;
    struct frame_writer frame =
        frame_of(REQUEST(GET_STATUS, get_status, &(Wire__Empty){MESSAGE(empty)}));
    raw_open(&raw);
    for (size_t i = 0; i < frame_backlog(&frame); i++) {
        raw_write(&raw, frame.bytes.data + i, 1);
        assert_others_go_on();
    }
    assert_int_equal(raw_receive(&raw)->body_case, WIRE__REPLY__BODY_STATUS);
    frame_writer_free(&frame);
    raw_close(&raw);
}

struct progress {
    _Atomic int rounds;
    atomic_bool stop;
};

static void keep_counting(void *context) {
    struct progress *progress = context;
    struct memory_target target = connect_on_host();
    struct counter counter;
    counter_create(target, &counter);
    for (; !progress->stop; progress->rounds++) {
        bsk_ticket ticket = submit(target.client, &counter.job.job);
        assert_ok(bsk_plan_run(target.client, counter.plan));
        assert_ok(bsk_wait(target.client, ticket, BSK_FOREVER));
    }
    assert_int_equal(counter_read(&counter), 2 * progress->rounds);
}

/* Random bytes and rings all over its doorbell page, and now and then a hole punched in it. */
static void keep_scribbling(void *context) {
    struct progress *progress = context;
    struct memory_target target = connect_as(BSK_PRIORITY_HIGH, 100);
    struct doorbell_page *page = target.client->doorbells->page;
    struct random random = {1};
    struct counter counters[40];
    target.memory = BSK_MEMORY_HOST;
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        counter_create(target, &counters[i]);
        assert_ok(bsk_plan_run(target.client, counters[i].plan));
    }
    for (size_t i = 0; i < COUNT_OF(counters); i += 2)
        counter_destroy(&counters[i]);
    for (; !progress->stop; progress->rounds++) {
        for (size_t i = 0; i < sizeof *page / sizeof(uint64_t); i++)
            ((volatile uint64_t *)page)[i] = random_bits(&random) >> (i % 2 ? 0 : 61);
        if (progress->rounds % 4 == 3)
            assert_false(madvise(page, sizeof *page, MADV_REMOVE));
    }
}

static void run_beside(void (*misbehave)(void *), bool stop_it) {
    struct progress *progress = shared_with_children(sizeof *progress);
    pid_t child = child_start(geteuid(), misbehave, progress);
    for (int i = 0; i < 8; i++) {
        int rounds = progress->rounds;
        assert_eventually(progress->rounds > rounds);
        kill(child, stop_it ? SIGSTOP : 0);
        assert_others_go_on();
        kill(child, SIGCONT);
    }
    progress->stop = true;
    assert_int_equal(child_wait(child), 0);
    assert_eventually(device_status("plans") + device_status("buffers") == 0);
}

TEST(one_that_is_stopped) {
    run_beside(keep_counting, true);
}

TEST(one_that_scribbles_on_its_doorbells) {
    run_beside(keep_scribbling, false);
}

TEST(one_that_takes_its_memory_away) {
    struct product product;
    int fd = raw_memfd(PRODUCT_BYTES, F_SEAL_SHRINK);
    raw_open(&product.raw);
    product_place(&product, raw_add_memfd(&product.raw, dup(fd), PRODUCT_BYTES)->created->id, 0);
    assert_int_equal(ftruncate(fd, 0), -1);
    assert_int_equal(errno, EPERM);
    assert_false(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096));
    close(fd);
    assert_int_equal(product_run(&product)->body_case, WIRE__REPLY__BODY__NOT_SET);
    assert_others_go_on();
    raw_close(&product.raw);
}

/* Each test has a daemon of its own, so that this process has no threads yet when it forks. */
static int setup(void **state) {
    daemon_setup(state);
    bystander = ((struct daemon *)*state)->target;
    return 0;
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(one_that_stops_reading, setup, daemon_teardown),
        cmocka_unit_test_setup_teardown(one_that_sends_a_byte_at_a_time, setup, daemon_teardown),
        cmocka_unit_test_setup_teardown(one_that_is_stopped, setup, daemon_teardown),
        cmocka_unit_test_setup_teardown(one_that_scribbles_on_its_doorbells, setup,
                                        daemon_teardown),
        cmocka_unit_test_setup_teardown(one_that_takes_its_memory_away, setup, daemon_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
