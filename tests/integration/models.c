/* Models: their names, owners, versions and files. */
#include "tests/support/models.h"
#include "tests/support/bskctl.h"
#include "tests/support/raw.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum { ALICE = 12345, BOB = 23456 };

/* ---- Names and owners ---- */

TEST(a_model_replaces_the_earlier_one_whole) {
    bsk_client *client = client_of(state);
    bsk_model reader;
    bsk_weight weight;
    publish_model(client, "m", "ab", 1);
    assert_ok(bsk_model_open(client, "m", &reader));
    bsk_model next = draft_model(client, "m", "bc", 2);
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
    publish_model(client, "m", "ab", 1);
    publish_model(client, "m2", "a", 2);
    publish_model(client, "m/small", "a", 3);
    assert_ok(create_valued(client, "m/extra", 0, 4, &weight));
    assert_ok(
        create_valued(client, "m/b", 0, 5, &weight)); /* which goes with the model's other layers */

    assert_ok(create_valued(client, NULL, 0, 6, &weight));
    assert_ok(bsk_model_create(client, "m", 0, &model));
    assert_ok(bsk_model_add_weight(client, model, "", weight));
    assert_ok(bsk_model_publish(client, model));
    const char *const names[] = {"m/a", "m/b", "m2/a", "m/small/a", "m/extra", "m"};
    const int values[] = {0, 0, 2, 3, 4, 6};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(value_named(client, names[i]), values[i]);
    publish_model(client, "m", "a", 7);
    assert_int_equal(value_named(client, "m"), 0);

    assert_ok(bsk_model_unload(client, "m"));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(value_named(client, names[i]), i == 2 ? values[i] : 0);
    assert_refused(bsk_model_unload(client, "m"), BSK_NOT_FOUND, "no weight is named \"m\"");
    assert_refused(bsk_model_open(client, "m", &model), BSK_NOT_FOUND, "no weight is named \"m\"");
}

TEST(a_new_model_may_keep_old_layers) {
    bsk_client *client = client_of(state);
    bsk_weight kept;
    publish_model(client, "m", "ab", 1);
    bsk_model model = draft_model(client, "m", "c", 2);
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
    publish_model(client, "m", "ab", 1);
    assert_refused(bsk_model_publish(client, draft_model(client, "m", "", 2)), BSK_INVALID,
                   "no weights");

    bsk_model model = draft_model(client, "m", "ac", 2);
    assert_ok(create_valued(client, NULL, 0, 2, &weight));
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
    publish_model(connect_on_host().client, "hers", "ab", 1);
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
    assert_ok(create_valued(client, NULL, 0, 9, &weight));
    assert_ok(bsk_model_add_weight(client, model, "a", weight));
    assert_ok(bsk_model_publish(client, model));
    assert_ok(create_valued(client, "hers/squatter", 0, 9, &weight));
}

static void unload_as_alice(void *unused) {
    (void)unused;
    bsk_client *client = connect_on_host().client;
    bsk_model model;
    assert_refused(bsk_model_open(client, "his", &model), BSK_DENIED, "who has not shared it");
    publish_model(client, "hers", "c", 2);
    assert_ok(bsk_model_unload(client, "hers"));
}

TEST(a_model_is_its_owners) {
    as_user(ALICE, publish_as_alice);
    as_user(BOB, intrude_as_bob);
    as_user(ALICE, unload_as_alice);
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
    bsk_client *client = client_of(state);
    bsk_model model;
    bsk_weight kept;
    publish_model(client, "m", "a", 1);
    assert_ok(bsk_weight_open(client, "m/a", &kept));
    assert_ok(bsk_model_create(client, "m", 0, &model));
    assert_ok(bsk_model_add_weight(client, model, "a", kept));
    assert_ok(bsk_model_publish(client, model));
    as_user(BOB, be_denied_the_kept_layer);
}

/* ---- Versions ---- */

static bsk_model_info info_of(bsk_client *client, bsk_model model) {
    bsk_model_info info = {.size = sizeof info};
    assert_ok(bsk_model_get_info(client, model, &info));
    return info;
}

static bsk_model_info info_named(bsk_client *client, const char *name) {
    bsk_model model;
    assert_ok(bsk_model_open(client, name, &model));
    bsk_model_info info = info_of(client, model);
    assert_ok(bsk_model_close(client, model));
    return info;
}

/* Its one file holds its name. */
static void publish_whole(bsk_client *client, const char *name, const char *layers, double value) {
    bsk_model model = draft_model(client, name, layers, value);
    assert_ok(bsk_model_add_file(client, model, "config.json", name, strlen(name)));
    assert_ok(bsk_model_publish(client, model));
    assert_ok(bsk_model_close(client, model));
}

TEST(an_old_version_lasts_until_its_last_handle) {
    bsk_client *client = client_of(state);
    bsk_weight weight;
    bsk_model first = draft_model(client, "m", "ab", 1);
    assert_int_equal(info_of(client, first).version, 0);
    assert_ok(bsk_model_publish(client, first));
    bsk_model_info info = info_of(client, first);
    assert_true(info.version == 1 && info.weights == 2 && info.flags == BSK_WEIGHT_SHARED);
    assert_int_equal(info.owner, geteuid());
    assert_int_equal(info.weight_bytes, device_status("weight_bytes"));

    assert_ok(bsk_model_get_weight(client, first, "a", &weight));
    assert_ok(bsk_model_close(client, first));
    publish_model(client, "m", "ab", 2);
    assert_int_equal(info_named(client, "m").version, 2);
    assert_ok(bsk_model_unload(client, "m"));
    publish_model(client, "m", "ab", 3);
    assert_int_equal(info_named(client, "m").version, 3);
    assert_refused(bsk_model_open_version(client, "m", 2, &first), BSK_NOT_FOUND, "no version 2");
    assert_refused(bsk_model_open_version(client, "m", 0, &first), BSK_INVALID, "start at 1");

    bsk_weight other;
    assert_ok(bsk_model_open_version(client, "m", 1, &first));
    assert_ok(bsk_model_get_weight(client, first, "b", &other));
    assert_int_equal(value_of(client, other), 1);
    close_layers(client, first, (bsk_weight[]){weight, other}, 2);
    assert_refused(bsk_model_open_version(client, "m", 1, &first), BSK_NOT_FOUND, "no version 1");
    assert_eventually(device_status("weights") == 2);
}

TEST(a_change_to_one_weight_ends_the_version) {
    bsk_client *client = client_of(state);
    bsk_weight held[2];
    bsk_weight weight;
    publish_whole(client, "m", "ab", 1);
    bsk_model reader = open_layers(client, "m", "ab", held);
    assert_ok(create_valued(client, "m/b", 0, 2, &weight));
    bsk_model_info loose = info_named(client, "m");
    assert_true(loose.version == 0 && loose.weights == 2 && loose.file_bytes == 0);
    assert_true(info_of(client, reader).version == 1 && info_of(client, reader).file_bytes == 1);
    assert_ok(bsk_model_get_weight(client, reader, "b", &weight));
    assert_int_equal(value_of(client, weight), 1);

    publish_whole(client, "m", "ac", 3);
    assert_int_equal(info_named(client, "m").version, 2);
    assert_int_equal(value_named(client, "m/b"), 0);
    assert_ok(bsk_weight_unload(client, "m/c"));
    assert_true(info_named(client, "m").version == 0 && info_named(client, "m").weights == 1);
}

TEST(models_whose_names_nest_stay_apart) {
    bsk_client *client = client_of(state);
    bsk_weight weight;
    publish_whole(client, "o/m", "ab", 1);
    publish_whole(client, "o/m/d", "a", 2);
    publish_whole(client, "o", "mxy", 3);
    publish_whole(client, "o/m", "ab", 4); /* while a layer of "o" has that very name */
    assert_true(info_named(client, "o").version == 1 && info_named(client, "o").weights == 3);
    assert_true(info_named(client, "o/m").version == 2 && info_named(client, "o/m").weights == 2);

    bsk_model outer = draft_model(client, "o", "x", 5);
    assert_ok(create_valued(client, NULL, 0, 5, &weight));
    assert_refused(bsk_model_add_weight(client, outer, "m/a", weight), BSK_INVALID,
                   "a layer of model \"o/m\"");
    assert_int_equal(json_array_size(json_object_get(ask("unload o/m/d"), "unloaded")), 1);
    assert_int_equal(info_named(client, "o/m").version, 2);
    assert_int_equal(json_array_size(json_object_get(ask("unload o"), "unloaded")), 5);
}

/* ---- Exclusive drafts ---- */

static void hold_the_lock(void *is_held) {
    bsk_model model;
    assert_ok(bsk_model_create(connect_on_host().client, "m", BSK_MODEL_EXCLUSIVE, &model));
    *(atomic_bool *)is_held = true;
    pause();
}

static pid_t start_holder(uid_t uid) {
    atomic_bool *is_held = shared_with_children(sizeof *is_held);
    pid_t child = child_start(uid, hold_the_lock, (void *)is_held);
    assert_eventually(*is_held);
    return child;
}

static void kill_holder(pid_t child) {
    kill(child, SIGKILL);
    child_wait(child);
}

TEST(an_exclusive_draft_is_a_lock_until_it_ends) {
    bsk_client *client = client_of(state);
    bsk_model model;
    bsk_model other;
    pid_t holder = start_holder(geteuid());
    assert_refused(bsk_model_create(client, "m", BSK_MODEL_EXCLUSIVE, &model), BSK_IN_USE,
                   "is loading model \"m\"");
    assert_ok(bsk_model_create(client, "m", 0, &other));
    assert_ok(bsk_model_create(client, "n", BSK_MODEL_EXCLUSIVE, &other));
    kill_holder(holder);
    assert_eventually(bsk_model_create(client, "m", BSK_MODEL_EXCLUSIVE, &model) == BSK_OK);
    assert_ok(bsk_model_close(client, model));
    assert_ok(bsk_model_create(client, "m", BSK_MODEL_EXCLUSIVE, &model));
    add_layers(client, model, "a", 1, 0);
    assert_ok(bsk_model_publish(client, model));
    assert_ok(bsk_model_create(client, "m", BSK_MODEL_EXCLUSIVE, &other));
}

TEST(another_users_draft_is_no_lock) {
    if (geteuid() != 0)
        skip(); /* only root can be two users */
    bsk_model model;
    pid_t holder = start_holder(BOB);
    assert_ok(bsk_model_create(client_of(state), "m", BSK_MODEL_EXCLUSIVE, &model));
    kill_holder(holder);
}

/* ---- Files ---- */

static void assert_file_holds(bsk_client *client, bsk_model model, const char *name,
                              const char *text) {
    char read_back[16] = {0};
    int fd;
    assert_ok(bsk_model_open_file(client, model, name, &fd));
    assert_int_equal(read(fd, read_back, sizeof read_back), strlen(text));
    assert_string_equal(read_back, text);
    assert_true(fcntl(fd, F_GET_SEALS) & F_SEAL_WRITE);
    close(fd);
}

TEST(files_go_with_their_version) {
    bsk_client *client = client_of(state);
    int fd;
    bsk_model first = draft_model(client, "m", "a", 1);
    assert_ok(bsk_model_add_file(client, first, "f", "one", 3));
    assert_ok(bsk_model_add_file(client, first, "empty", NULL, 0));
    assert_refused(bsk_model_add_file(client, first, "f", "x", 1), BSK_INVALID, "\"f\" already");
    assert_refused(bsk_model_add_file(client, first, "\n", "x", 1), BSK_INVALID, "UTF-8");
    assert_ok(bsk_model_publish(client, first));
    assert_refused(bsk_model_add_file(client, first, "g", "x", 1), BSK_INVALID, "published");
    assert_int_equal(info_of(client, first).file_bytes, 3);

    publish_whole(client, "m", "a", 2);
    bsk_model second = open_layers(client, "m", "", NULL);
    assert_refused(bsk_model_open_file(client, second, "f", &fd), BSK_NOT_FOUND, "no file \"f\"");
    assert_file_holds(client, second, "config.json", "m");
    assert_file_holds(client, first, "empty", "");
    for (int reader = 0; reader < 2; reader++) /* each has its own offset */
        assert_file_holds(client, first, "f", "one");
}

static const Wire__Reply *offer_file(struct raw *raw, uint64_t model, size_t bytes, int seals) {
    Wire__ModelFile message = {MESSAGE(model_file), model, protocol_bytes("f")};
    int fd = raw_memfd(bytes, seals);
    const Wire__Reply *reply = raw_call(raw, REQUEST(ADD_FILE, add_file, &message), fd);
    close(fd);
    return reply;
}

TEST(files_are_sealed_and_bounded) {
    enum { SEALS = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK, MIB = 1 << 20 };
    struct daemon *daemon = daemon_start("[quota]\nhost_memory = 1M\n", "");
    bsk_client *client = daemon->target.client;
    struct raw raw;
    raw_open(&raw);
    Wire__CreateModel create = {MESSAGE(create_model), protocol_bytes("m")};
    uint64_t id = raw_call(&raw, REQUEST(CREATE_MODEL, create_model, &create), -1)->created->id;
    static const int each[] = {F_SEAL_WRITE, F_SEAL_GROW, F_SEAL_SHRINK};
    for (size_t i = 0; i < COUNT_OF(each); i++)
        assert_error(offer_file(&raw, id, 1, SEALS & ~each[i]), BSK_INVALID, "sealed with");
    assert_error(offer_file(&raw, id, ((size_t)16 << 30) + 1, SEALS), BSK_LIMIT, "16 GiB");
    assert_null(offer_file(&raw, id, MIB, SEALS)->error);

    bsk_model model = draft_model(client, "m", "", 0);
    assert_refused(bsk_model_add_file(client, model, "f", "x", 1), BSK_LIMIT, "host_memory");
    assert_refused(bsk_model_add_file(client, model, "f", "x", SIZE_MAX), BSK_LIMIT, "16 GiB");
    raw_close(&raw);
    assert_eventually(bsk_model_add_file(client, model, "f", "x", 1) == BSK_OK);
    for (int i = 1; i < PROTOCOL_MAX_FILES; i++)
        assert_ok(bsk_model_add_file(client, model, (char[]){'f', (char)('0' + i), '\0'}, "", 0));
    assert_refused(bsk_model_add_file(client, model, "g", "", 0), BSK_LIMIT, "64 files");
    daemon_stop(daemon);
}

/* ---- bskctl ---- */

static json_t *listed(const char *command, const char *key, size_t count) {
    json_t *rows = json_object_get(ask(command), key);
    assert_int_equal(json_array_size(rows), count);
    return rows;
}

TEST(bskctl_lists_versions_and_their_users) {
    bsk_client *client = client_of(state);
    bsk_weight held;
    bsk_weight wide;
    publish_whole(client, "m", "ab", 1);
    assert_ok(bsk_model_close(client, open_layers(client, "m", "a", &held)));
    bsk_model next = draft_model(client, "m", "a", 2);
    listed("models", "models", 1);
    static uint16_t zeros[256][128];
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(zeros, BSK_BF16, 256, 128));
    spec.dtype = BSK_INT4;
    assert_ok(bsk_weight_create(client, &spec, &wide));
    assert_ok(bsk_model_add_weight(client, next, "wide", wide));
    assert_ok(bsk_model_publish(client, next));
    close_layers(client, next, &wide, 1);

    const char *formats[2];
    int versions[2], users[2], is_current[2], pid, bytes, weight_bytes;
    json_t *rows = listed("models", "models", 2);
    for (size_t i = 0; i < 2; i++)
        assert_unpacks(json_array_get(rows, i), "{ss si si sb}", "format", &formats[i], "version",
                       &versions[i], "users", &users[i], "current", &is_current[i]);
    assert_unpacks(json_array_get(rows, 0), "{s[{si}] si si}", "used_by", "pid", &pid, "bytes",
                   &bytes, "weight_bytes", &weight_bytes);
    assert_true(versions[0] == 1 && !is_current[0] && users[0] == 1 && pid == getpid());
    assert_true(versions[1] == 2 && is_current[1] && users[1] == 0);
    assert_int_equal(bytes, weight_bytes + 1);
    assert_string_equal(formats[0], "f16");
    assert_string_equal(formats[1], "int4, f16");
    assert_ok(bsk_weight_close(client, held));
    listed("models", "models", 1);
}

TEST(bskctl_filters_weights) {
    publish_model(client_of(state), "m", "ab", 1);
    publish_model(client_of(state), "m2/[x]", "abc", 1);
    listed("weights", "weights", 5);
    listed("weights m", "weights", 2);
    listed("weights m2/", "weights", 3);
    listed("weights m/a", "weights", 1);
    listed("weights 'm2/[x]'", "weights", 3);
    listed("weights '*/[ac]'", "weights", 3);
    listed("weights 'm?'", "weights", 3);
    listed("weights n", "weights", 0);
}

static void see_only_the_shared_model(void *unused) {
    (void)unused;
    bsk_client *client = connect_on_host().client;
    bsk_model model = open_layers(client, "shared", "", NULL);
    assert_file_holds(client, model, "config.json", "shared");
    assert_refused(bsk_model_open_version(client, "private", 1, &model), BSK_DENIED, "not shared");

    struct raw raw;
    raw_open(&raw);
    const Wire__Models *list =
        raw_call(&raw, REQUEST(LIST_MODELS, list_models, &(Wire__Id){MESSAGE(id)}), -1)->models;
    assert_int_equal(list->n_models, 1);
    assert_true(list->models[0]->users == 2 && list->models[0]->n_used_by == 1);
    assert_int_equal(list->models[0]->used_by[0]->uid, BOB);
}

TEST(other_users_see_only_shared_models) {
    bsk_client *client = client_of(state);
    bsk_model model;
    publish_whole(client, "shared", "a", 1);
    open_layers(client, "shared", "", NULL);
    assert_ok(bsk_model_create(client, "private", 0, &model));
    add_layers(client, model, "a", 1, 0);
    assert_ok(bsk_model_publish(client, model));
    as_user(BOB, see_only_the_shared_model);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_OPEN_DAEMON(a_model_replaces_the_earlier_one_whole),
        WITH_OPEN_DAEMON(a_model_replaces_nothing_but_itself),
        WITH_OPEN_DAEMON(a_new_model_may_keep_old_layers),
        WITH_OPEN_DAEMON(a_refused_or_abandoned_model_changes_nothing),
        WITH_OPEN_DAEMON(a_model_is_its_owners),
        WITH_OPEN_DAEMON(a_kept_layer_is_as_private_as_its_new_model),
        WITH_OPEN_DAEMON(an_old_version_lasts_until_its_last_handle),
        WITH_OPEN_DAEMON(a_change_to_one_weight_ends_the_version),
        WITH_OPEN_DAEMON(models_whose_names_nest_stay_apart),
        WITH_OPEN_DAEMON(an_exclusive_draft_is_a_lock_until_it_ends),
        WITH_OPEN_DAEMON(another_users_draft_is_no_lock),
        WITH_OPEN_DAEMON(files_go_with_their_version),
        cmocka_unit_test(files_are_sealed_and_bounded),
        WITH_OPEN_DAEMON(bskctl_lists_versions_and_their_users),
        WITH_OPEN_DAEMON(bskctl_filters_weights),
        WITH_OPEN_DAEMON(other_users_see_only_shared_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
