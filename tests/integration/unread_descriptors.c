/* Linux counts the descriptors that clients have not read against the daemon's own limit. */
#include "tests/support/models.h"
#include "tests/support/raw.h"

#include <linux/capability.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DESCRIPTOR_LIMIT = 128, CONNECTIONS = 4 };

static int start_limited(void **state) {
    struct rlimit limit = {DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT};
    if (geteuid() == 0) /* either would exempt the daemon */
        assert_false(prctl(PR_CAPBSET_DROP, CAP_SYS_RESOURCE) ||
                     prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN));
    struct daemon *bskd = daemon_start("[quota]\nconnections = 4", "");
    *state = bskd;
    return prlimit(bskd->pid, RLIMIT_NOFILE, &limit, NULL);
}

TEST(a_client_that_does_not_read_stops_no_other_from_mapping) {
    enum { MAPS = DESCRIPTOR_LIMIT + 16 };
    struct raw lazy;
    struct raw other;
    bsk_weight weight;
    assert_ok(create_valued(client_of(state), "w", 0, 0, &weight));
    raw_open(&lazy);
    raw_open(&other);
    raw_send_maps(&lazy, raw_open_weight(&lazy, "w"), MAPS);
    uint64_t handle = raw_open_weight(&other, "w");
    for (int i = 0; i < MAPS; i++) /* at each, the daemon gives `lazy` a turn too */
        assert_int_equal(raw_map(&other, handle)->body_case, WIRE__REPLY__BODY_MAPPING);
    for (int i = 0; i < MAPS; i++) {
        assert_int_equal(raw_receive(&lazy)->body_case, WIRE__REPLY__BODY_MAPPING);
        assert_int_equal(lazy.fds.count, 1);
    }
    raw_close(&lazy);
    raw_close(&other);
}

/* The welcome has a descriptor. Returns once the daemon has ended the connection. */
static void leave_the_welcome_unread(struct raw *raw) {
    Wire__Hello hello = {MESSAGE(hello), .protocol = PROTOCOL_VERSION};
    raw_connect(raw);
    raw_send(raw, REQUEST(HELLO, hello, &hello), -1);
    assert_false(shutdown(raw->socket.fd, SHUT_WR));
    assert_int_equal(poll(&(struct pollfd){raw->socket.fd, POLLRDHUP, 0}, 1, 30000), 1);
}

TEST(an_ended_connection_counts_until_its_descriptor_is_read_or_dropped) {
    struct raw ended[CONNECTIONS - 1];
    bsk_client *others[2];
    for (size_t i = 0; i < COUNT_OF(ended); i++)
        leave_the_welcome_unread(&ended[i]);
    assert_refused(bsk_connect(NULL, &others[0]), BSK_LIMIT, "for connections");

    assert_int_equal(raw_receive(&ended[0])->body_case, WIRE__REPLY__BODY_WELCOME);
    assert_eventually(bsk_connect(NULL, &others[0]) == BSK_OK);
    raw_close(&ended[1]);
    assert_eventually(bsk_connect(NULL, &others[1]) == BSK_OK);

    daemon_stop(*state); /* which does not wait for the third */
    for (size_t i = 0; i < COUNT_OF(others); i++)
        bsk_disconnect(others[i]);
    raw_close(&ended[0]);
    raw_close(&ended[2]);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_client_that_does_not_read_stops_no_other_from_mapping,
                                        start_limited, daemon_teardown),
        cmocka_unit_test_setup(an_ended_connection_counts_until_its_descriptor_is_read_or_dropped,
                               start_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
