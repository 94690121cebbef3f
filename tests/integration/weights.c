/* Named weights: their lifetime, their versions and their owners. */
#include "tests/support/models.h"

#include <unistd.h>

enum { ALICE = 12345, BOB = 23456 };

TEST(only_a_named_weight_outlives_its_creator) {
    bsk_client *creator = connect_default().client;
    bsk_weight weight;
    assert_ok(create_valued(creator, "kept", 0, 3, &weight));
    assert_ok(create_valued(creator, NULL, 0, 4, &weight));
    assert_int_equal(device_status("weights"), 2);
    bsk_disconnect(creator);
    assert_eventually(device_status("weights") == 1);

    bsk_weight_info info = {.size = sizeof info};
    assert_ok(bsk_weight_open(client_of(state), "kept", &weight));
    assert_ok(bsk_weight_get_info(client_of(state), weight, &info));
    assert_int_equal(value_of(client_of(state), weight), 3);
    assert_true(info.structure == BSK_DENSE && info.dtype == BSK_F16 && info.rows == 1);
    assert_int_equal(info.owner, geteuid());
}

TEST(a_handle_keeps_its_version) {
    bsk_client *client = client_of(state);
    bsk_weight first;
    bsk_weight second;
    bsk_weight opened;
    assert_ok(create_valued(client, "w", 0, 1, &first));
    assert_ok(create_valued(client, "w", 0, 2, &second));
    assert_ok(bsk_weight_open(client, "w", &opened));
    assert_ok(bsk_weight_unload(client, "w"));
    assert_int_equal(value_of(client, first), 1);
    assert_int_equal(value_of(client, opened), 2);
    assert_refused(bsk_weight_open(client, "w", &opened), BSK_NOT_FOUND,
                   "no weight is named \"w\"");

    assert_ok(bsk_weight_close(client, first));
    assert_ok(bsk_weight_close(client, second));
    assert_ok(bsk_weight_close(client, opened));
    assert_refused(bsk_weight_close(client, opened), BSK_NOT_FOUND, "no weight handle");
    assert_eventually(device_status("weight_bytes") == 0);
}

TEST(a_failed_replacement_keeps_the_old_weight) {
    bsk_weight weight;
    assert_ok(create_valued(client_of(state), "w", 0, 5, &weight));
    bsk_weight_spec spec = bsk_bsr_spec(
        1, 1, bsk_vector((int32_t[]){0, 1}, BSK_I32, 2), bsk_vector((int32_t[]){7}, BSK_I32, 1),
        bsk_array((uint16_t[]){0}, BSK_F16, 3, (int64_t[]){1, 1, 1}));
    spec.name = "w";
    assert_refused(bsk_weight_create(client_of(state), &spec, &weight), BSK_INVALID, "column 7");
    assert_ok(bsk_weight_open(client_of(state), "w", &weight));
    assert_int_equal(value_of(client_of(state), weight), 5);
}

TEST(names_are_printable_text) {
    char long_name[257] = {0};
    memset(long_name, 'n', 256);
    bsk_weight weight;
    assert_ok(create_valued(client_of(state), "层.0/naïve \"%s\"", 0, 1, &weight));
    assert_ok(create_valued(client_of(state), long_name + 1, 0, 1, &weight));
    assert_refused(create_valued(client_of(state), long_name, 0, 1, &weight), BSK_INVALID,
                   "1 to 255 bytes");
    assert_refused(create_valued(client_of(state), "", 0, 1, &weight), BSK_INVALID,
                   "1 to 255 bytes");
    const char *const bad[] = {"a\nb",     "\x1B[2J",      "\xFF",
                               "\xC2\x9B", "\xED\xA0\x80", "\xF8\x88\x80\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(create_valued(client_of(state), bad[i], 0, 1, &weight), BSK_INVALID,
                       "UTF-8");
}

static void as_alice(void *unused) {
    (void)unused;
    bsk_client *client = connect_default().client;
    bsk_weight weight;
    assert_ok(create_valued(client, "private", 0, 1, &weight));
    assert_ok(create_valued(client, "public", BSK_WEIGHT_SHARED, 2, &weight));
}

static void as_bob(void *unused) {
    (void)unused;
    bsk_client *client = connect_default().client;
    bsk_weight weight;
    assert_refused(bsk_weight_open(client, "private", &weight), BSK_DENIED,
                   "user 12345, who has not shared");
    assert_refused(create_valued(client, "public", 0, 9, &weight), BSK_DENIED, "only its owner");
    assert_refused(bsk_weight_unload(client, "public"), BSK_DENIED, "only its owner");
    assert_ok(bsk_weight_open(client, "public", &weight));
    assert_int_equal(value_of(client, weight), 2);
}

TEST(a_weight_is_its_owners) {
    as_user(ALICE, as_alice);
    as_user(BOB, as_bob);
    assert_ok(bsk_weight_unload(client_of(state), "private"));
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_OPEN_DAEMON(only_a_named_weight_outlives_its_creator),
        WITH_OPEN_DAEMON(a_handle_keeps_its_version),
        WITH_OPEN_DAEMON(a_failed_replacement_keeps_the_old_weight),
        WITH_OPEN_DAEMON(names_are_printable_text),
        WITH_OPEN_DAEMON(a_weight_is_its_owners),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
