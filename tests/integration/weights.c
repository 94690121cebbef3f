/* Named weights and models: their lifetime, their versions and their owners. */
#include "tests/support/daemon.h"
#include "verify/number.h"

#include <unistd.h>

enum { ALICE = 12345, BOB = 23456 };

/* A 1x1 weight, so that a product shows which version a handle has. */
static bsk_status create(bsk_client *client, const char *name, uint32_t flags, double value,
                         bsk_weight *weight) {
    uint16_t half;
    number_store(&half, BSK_F16, value);
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(&half, BSK_F16, 1, 1));
    spec.name = name;
    spec.flags = flags;
    return bsk_weight_create(client, &spec, weight);
}

static int value_of(bsk_client *client, bsk_weight weight) {
    uint16_t *memory;
    assert_ok(bsk_alloc(client, BSK_MEMORY_HOST, 4, (void **)&memory));
    number_store(memory, BSK_F16, 1);
    bsk_gemm gemm = bsk_gemm_job(weight, bsk_matrix(memory, BSK_F16, 1, 1),
                                 bsk_matrix(memory + 1, BSK_F16, 1, 1));
    assert_ok(bsk_run(client, &gemm.job));
    int value = (int)number_load(memory + 1, BSK_F16);
    assert_ok(bsk_free(client, memory));
    return value;
}

static bsk_client *client_of(void **state) {
    return ((struct daemon *)*state)->target.client;
}

TEST(only_a_named_weight_outlives_its_creator) {
    bsk_client *creator = connect_default().client;
    bsk_weight weight;
    assert_ok(create(creator, "kept", 0, 3, &weight));
    assert_ok(create(creator, NULL, 0, 4, &weight));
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
    assert_ok(create(client, "w", 0, 1, &first));
    assert_ok(create(client, "w", 0, 2, &second));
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
    assert_ok(create(client_of(state), "w", 0, 5, &weight));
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
    assert_ok(create(client_of(state), "层.0/naïve \"%s\"", 0, 1, &weight));
    assert_ok(create(client_of(state), long_name + 1, 0, 1, &weight));
    assert_refused(create(client_of(state), long_name, 0, 1, &weight), BSK_INVALID,
                   "1 to 255 bytes");
    assert_refused(create(client_of(state), "", 0, 1, &weight), BSK_INVALID, "1 to 255 bytes");
    const char *const bad[] = {"a\nb",     "\x1B[2J",      "\xFF",
                               "\xC2\x9B", "\xED\xA0\x80", "\xF8\x88\x80\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(create(client_of(state), bad[i], 0, 1, &weight), BSK_INVALID, "UTF-8");
}

static void as_alice(void *unused) {
    (void)unused;
    bsk_client *client = connect_default().client;
    bsk_weight weight;
    assert_ok(create(client, "private", 0, 1, &weight));
    assert_ok(create(client, "public", BSK_WEIGHT_SHARED, 2, &weight));
}

static void as_bob(void *unused) {
    (void)unused;
    bsk_client *client = connect_default().client;
    bsk_weight weight;
    assert_refused(bsk_weight_open(client, "private", &weight), BSK_DENIED,
                   "user 12345, who has not shared");
    assert_refused(create(client, "public", 0, 9, &weight), BSK_DENIED, "only its owner");
    assert_refused(bsk_weight_unload(client, "public"), BSK_DENIED, "only its owner");
    assert_ok(bsk_weight_open(client, "public", &weight));
    assert_int_equal(value_of(client, weight), 2);
}

TEST(a_weight_is_its_owners) {
    if (geteuid() != 0)
        skip(); /* only root can be two users */
    assert_int_equal(child_wait(child_start(ALICE, as_alice, NULL)), 0);
    assert_int_equal(child_wait(child_start(BOB, as_bob, NULL)), 0);
    assert_ok(bsk_weight_unload(client_of(state), "private"));
}

/* A model that is not yet published. Each layer is one letter, and all have this value. */
static bsk_model draft(bsk_client *client, const char *name, const char *layers, double value) {
    bsk_model model;
    assert_ok(bsk_model_create(client, name, BSK_WEIGHT_SHARED, &model));
    for (; *layers; layers++) {
        bsk_weight weight;
        assert_ok(create(client, NULL, 0, value, &weight));
        assert_ok(bsk_model_add_weight(client, model, (char[]){*layers, '\0'}, weight));
        assert_ok(bsk_weight_close(client, weight));
    }
    return model;
}

static void publish(bsk_client *client, const char *name, const char *layers, double value) {
    bsk_model model = draft(client, name, layers, value);
    assert_ok(bsk_model_publish(client, model));
    assert_ok(bsk_model_close(client, model));
}

/* 0 if there is no such name. */
static int value_named(bsk_client *client, const char *name) {
    bsk_weight weight;
    if (bsk_weight_open(client, name, &weight) == BSK_NOT_FOUND)
        return 0;
    int value = value_of(client, weight);
    assert_ok(bsk_weight_close(client, weight));
    return value;
}

TEST(a_model_replaces_the_earlier_one_whole) {
    bsk_client *client = client_of(state);
    bsk_model reader;
    bsk_weight weight;
    publish(client, "m", "ab", 1);
    assert_ok(bsk_model_open(client, "m", &reader));
    bsk_model next = draft(client, "m", "bc", 2);
    assert_int_equal(value_named(client, "m/b"), 1);
    assert_int_equal(value_named(client, "m/c"), 0);

    assert_ok(bsk_model_publish(client, next));
    assert_int_equal(value_named(client, "m/a"), 0);
    assert_int_equal(value_named(client, "m/b"), 2);
    assert_int_equal(value_named(client, "m/c"), 2);
    assert_refused(bsk_model_publish(client, next), BSK_INVALID, "published already");

    assert_ok(bsk_model_get_weight(client, reader, "b", &weight));
    assert_refused(bsk_model_get_weight(client, reader, "c", &weight), BSK_NOT_FOUND, "\"m/c\"");
    assert_ok(bsk_model_close(client, reader));
    assert_int_equal(value_of(client, weight), 1);
    assert_ok(bsk_weight_close(client, weight));
    assert_eventually(device_status("weights") == 2);
}

TEST(a_model_replaces_nothing_but_itself) {
    bsk_client *client = client_of(state);
    bsk_weight weight;
    bsk_model model;
    publish(client, "m", "ab", 1);
    publish(client, "m2", "a", 2);
    publish(client, "m/small", "a", 3);
    assert_ok(create(client, "m/extra", 0, 4, &weight));
    assert_ok(create(client, "m/b", 0, 5, &weight)); /* which joins the model */

    assert_ok(create(client, NULL, 0, 6, &weight));
    assert_ok(bsk_model_create(client, "m", 0, &model));
    assert_ok(bsk_model_add_weight(client, model, "", weight));
    assert_ok(bsk_model_publish(client, model));
    const char *const names[] = {"m/a", "m/b", "m2/a", "m/small/a", "m/extra", "m"};
    const int values[] = {0, 0, 2, 3, 4, 6};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(value_named(client, names[i]), values[i]);
    publish(client, "m", "a", 7);
    assert_int_equal(value_named(client, "m"), 0);

    assert_ok(bsk_model_unload(client, "m"));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(value_named(client, names[i]), i == 2 ? 2 : 0);
    assert_refused(bsk_model_unload(client, "m"), BSK_NOT_FOUND, "no weight is named \"m\"");
    assert_refused(bsk_model_open(client, "m", &model), BSK_NOT_FOUND, "no weight is named \"m\"");
}

TEST(a_new_model_may_keep_old_layers) {
    bsk_client *client = client_of(state);
    bsk_weight kept;
    publish(client, "m", "ab", 1);
    bsk_model model = draft(client, "m", "c", 2);
    assert_ok(bsk_weight_open(client, "m/a", &kept));
    assert_refused(bsk_model_add_weight(client, model, "d", kept), BSK_INVALID, "named \"m/a\"");
    assert_ok(bsk_model_add_weight(client, model, "a", kept));
    assert_ok(bsk_model_publish(client, model));
    assert_int_equal(value_named(client, "m/a"), 1);
    assert_int_equal(value_named(client, "m/b"), 0);
}

TEST(a_refused_or_abandoned_model_changes_nothing) {
    bsk_client *client = connect_default().client;
    char long_layer[255] = {0};
    bsk_weight weight;
    memset(long_layer, 'n', sizeof long_layer - 1);
    publish(client, "m", "ab", 1);
    assert_refused(bsk_model_publish(client, draft(client, "m", "", 2)), BSK_INVALID, "no weights");

    bsk_model model = draft(client, "m", "ac", 2);
    assert_ok(create(client, NULL, 0, 2, &weight));
    assert_refused(bsk_model_add_weight(client, model, long_layer, weight), BSK_INVALID, "not 256");
    assert_refused(bsk_model_add_weight(client, model, "a\n", weight), BSK_INVALID, "UTF-8");
    assert_refused(bsk_model_add_weight(client, model, "a", weight), BSK_INVALID,
                   "\"m/a\" already");
    assert_ok(bsk_model_add_weight(client, model, "d", weight));
    assert_refused(bsk_model_add_weight(client, model, "e", weight), BSK_INVALID, "as \"m/d\"");
    assert_ok(bsk_weight_publish(client, weight, "elsewhere", 0));
    assert_refused(bsk_model_publish(client, model), BSK_INVALID, "named \"elsewhere\"");
    bsk_disconnect(client);

    assert_eventually(device_status("weights") == 3);
    assert_int_equal(value_named(client_of(state), "m/a"), 1);
    assert_int_equal(value_named(client_of(state), "m/b"), 1);
}

static void publish_as_alice(void *unused) {
    (void)unused;
    publish(connect_on_host().client, "hers", "ab", 1);
}

static void intrude_as_bob(void *unused) {
    (void)unused;
    bsk_client *client = connect_on_host().client;
    bsk_model model;
    bsk_weight weight;
    assert_refused(bsk_model_create(client, "hers", 0, &model), BSK_DENIED, "only its owner");
    assert_refused(bsk_model_unload(client, "hers"), BSK_DENIED, "only its owner");
    assert_ok(bsk_model_open(client, "hers", &model));
    assert_ok(bsk_model_get_weight(client, model, "a", &weight));
    assert_ok(bsk_model_create(client, "his", 0, &model));
    assert_ok(create(client, NULL, 0, 9, &weight));
    assert_ok(bsk_model_add_weight(client, model, "a", weight));
    assert_ok(bsk_model_publish(client, model));
    assert_ok(create(client, "hers/squatter", 0, 9, &weight));
}

static void unload_as_alice(void *unused) {
    (void)unused;
    bsk_client *client = connect_on_host().client;
    bsk_model model;
    assert_refused(bsk_model_open(client, "his", &model), BSK_DENIED, "who has not shared it");
    publish(client, "hers", "c", 2);
    assert_ok(bsk_model_unload(client, "hers"));
}

TEST(a_model_is_its_owners) {
    if (geteuid() != 0)
        skip(); /* only root can be two users */
    assert_int_equal(child_wait(child_start(ALICE, publish_as_alice, NULL)), 0);
    assert_int_equal(child_wait(child_start(BOB, intrude_as_bob, NULL)), 0);
    assert_int_equal(child_wait(child_start(ALICE, unload_as_alice, NULL)), 0);
    assert_int_equal(value_named(client_of(state), "hers/c"), 0);
    assert_int_equal(value_named(client_of(state), "hers/squatter"), 9);
}

static void be_denied_the_kept_layer(void *unused) {
    (void)unused;
    bsk_weight weight;
    assert_refused(bsk_weight_open(connect_on_host().client, "m/a", &weight), BSK_DENIED,
                   "who has not shared it");
}

TEST(a_kept_layer_is_as_private_as_its_new_model) {
    if (geteuid() != 0)
        skip(); /* only root can be two users */
    bsk_client *client = client_of(state);
    bsk_model model;
    bsk_weight kept;
    publish(client, "m", "a", 1);
    assert_ok(bsk_weight_open(client, "m/a", &kept));
    assert_ok(bsk_model_create(client, "m", 0, &model));
    assert_ok(bsk_model_add_weight(client, model, "a", kept));
    assert_ok(bsk_model_publish(client, model));
    assert_int_equal(child_wait(child_start(BOB, be_denied_the_kept_layer, NULL)), 0);
}

static int setup(void **state) {
    *state = daemon_start("[daemon]\nsocket_mode = 0666\n", "");
    return 0;
}

#define WITH_OPEN_DAEMON(test) cmocka_unit_test_setup_teardown(test, setup, daemon_teardown)

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_OPEN_DAEMON(only_a_named_weight_outlives_its_creator),
        WITH_OPEN_DAEMON(a_handle_keeps_its_version),
        WITH_OPEN_DAEMON(a_failed_replacement_keeps_the_old_weight),
        WITH_OPEN_DAEMON(names_are_printable_text),
        WITH_OPEN_DAEMON(a_weight_is_its_owners),
        WITH_OPEN_DAEMON(a_model_replaces_the_earlier_one_whole),
        WITH_OPEN_DAEMON(a_model_replaces_nothing_but_itself),
        WITH_OPEN_DAEMON(a_new_model_may_keep_old_layers),
        WITH_OPEN_DAEMON(a_refused_or_abandoned_model_changes_nothing),
        WITH_OPEN_DAEMON(a_model_is_its_owners),
        WITH_OPEN_DAEMON(a_kept_layer_is_as_private_as_its_new_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
