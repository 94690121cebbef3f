/* `bskctl tune`, its cache, and which handles a tuning reaches. */
#include "client/bskctl/tune/choices.h"
#include "tests/support/bskctl.h"
#include "tests/support/daemon.h"

#include <unistd.h>

enum { CLASSES = 6, BOB = 12346 };

static char cache[96];

static bsk_weight create(bsk_client *client, const char *name, int64_t rows) {
    static uint16_t values[16][16];
    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(values, BSK_F16, rows, 16));
    random_fill(&(struct random){1}, values, BSK_F16, sizeof values / 2, 1);
    spec.name = name;
    spec.flags = BSK_WEIGHT_SHARED;
    assert_ok(bsk_weight_create(client, &spec, &weight));
    return weight;
}

static int setup(void **state) {
    struct daemon *daemon = *state = daemon_start("[daemon]\nsocket_mode = 0666", "");
    setenv("XDG_CACHE_HOME", daemon->folder, 1);
    snprintf(cache, sizeof cache, "%s/bsk/tuning.json", daemon->folder);
    return 0;
}

static bool is_recalled(const char *command) {
    json_t *rows;
    int cached;
    assert_unpacks(ask(command), "{so}", "tuned", &rows);
    assert_int_equal(json_array_size(rows), CLASSES);
    assert_unpacks(json_array_get(rows, 0), "{sb}", "cached", &cached);
    return cached;
}

/* Gives every entry this choice for every class. */
static void edit_cache(json_t *choice) {
    json_t *entries = json_load_file(cache, 0, NULL);
    const char *key;
    json_t *entry;
    assert_true(json_object_size(entries) > 0);
    json_object_foreach (entries, key, entry)
        for (size_t i = 0; i < CLASSES; i++)
            json_array_set(entry, i, choice);
    assert_false(json_dump_file(entries, cache, 0));
    json_decref(entries);
    json_decref(choice);
}

static void assert_chosen(bsk_client *client, bsk_weight weight, const char *name) {
    struct choices choices;
    assert_works(choices_get(client, weight, &choices, &error));
    assert_string_equal(choices.chosen[CLASSES - 1], name);
}

TEST(a_quantised_weight_is_tuned_too) {
    static uint16_t values[16][16];
    random_fill(&(struct random){1}, values, BSK_F16, sizeof values / 2, 1);
    for (bsk_dtype dtype = BSK_E4M3; dtype <= BSK_NVFP4; dtype++) {
        bsk_weight weight;
        bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(values, BSK_F16, 16, 16));
        spec.name = "q";
        spec.dtype = dtype;
        assert_ok(bsk_weight_create(client_of(state), &spec, &weight));
        assert_false(is_recalled("tune q"));
    }
}

TEST(results_are_kept_by_shape_and_reach_later_handles) {
    bsk_client *client = client_of(state);
    bsk_weight later;
    int tuned;
    create(client, "a", 16);
    bsk_weight earlier = create(client, "twin", 16);
    const struct outcome *outcome = process_run("bskctl tune a");
    assert_contains(outcome->err, "a: 50%");
    assert_contains(outcome->out, "8192");

    edit_cache(json_string("split"));
    assert_true(is_recalled("tune twin"));
    assert_ok(bsk_weight_open(client, "twin", &later));
    assert_chosen(client, earlier, "");
    assert_chosen(client, later, "split");
    assert_unpacks(ask("weights"), "{s[{}{sb}]}", "weights", "tuned", &tuned);
    assert_true(tuned);

    create(client, "other", 8);
    assert_false(is_recalled("tune other"));
    assert_false(is_recalled("tune twin --again"));
}

TEST(a_damaged_cache_is_an_empty_one) {
    create(client_of(state), "a", 16);
    assert_false(is_recalled("tune a"));
    edit_cache(json_string("no such kernel"));
    assert_contains(process_run("bskctl tune a")->err, "so they are measured again\na: 0%");
    edit_cache(json_integer(7));
    assert_false(is_recalled("tune a"));
    assert_false(truncate(cache, 40));
    assert_contains(process_run("bskctl tune a")->err, "is not a tuning cache (line 2: ");
    assert_true(is_recalled("tune a"));

    const struct outcome *outcome = process_run("bskctl tune a --cache /dev/null/cache");
    assert_int_equal(outcome->status, 0);
    assert_contains(outcome->err, "the results are not kept");
    assert_contains(process_run("bskctl tune b")->err, "no weight is named \"b\"");
}

TEST(a_name_stands_for_every_weight_under_it) {
    static const char *const names[] = {"m/a", "more", "m", "m/b/c"};
    int tuned[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        create(client_of(state), names[i], 16);
    const json_t *rows = json_object_get(ask("tune m --again"), "tuned");
    assert_int_equal(json_array_size(rows), 3 * CLASSES);
    for (size_t i = 0; i < json_array_size(rows); i++) /* one shape is measured once */
        assert_int_equal(json_is_true(json_object_get(json_array_get(rows, i), "cached")),
                         i >= CLASSES);

    edit_cache(json_string("split"));
    ask("tune m");
    assert_unpacks(ask("weights"), "{s[{sb}{sb}{sb}{sb}]}", "weights", "tuned", &tuned[0], "tuned",
                   &tuned[1], "tuned", &tuned[2], "tuned", &tuned[3]);
    assert_true(tuned[0] && !tuned[1] && tuned[2] && tuned[3]);
}

static void as_bob(void *unused) {
    (void)unused;
    bsk_client *client = connect_on_host().client;
    bsk_weight weight;
    struct choices choices;
    assert_ok(bsk_weight_open(client, "a", &weight));
    assert_fails(choices_force(client, weight, "nonsense", &error), BSK_NOT_FOUND,
                 "no such kernel");
    assert_works(choices_force(client, weight, "split", &error));
    assert_works(choices_get(client, weight, &choices, &error));
    assert_fails(choices_set(client, weight, &choices, true, &error), BSK_DENIED, "only its owner");
}

TEST(another_user_tunes_only_its_own_handle) {
    bsk_client *client = client_of(state);
    bsk_weight later;
    create(client, "a", 16);
    as_user(BOB, as_bob);
    assert_ok(bsk_weight_open(client, "a", &later));
    assert_chosen(client, later, "");
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(results_are_kept_by_shape_and_reach_later_handles, setup,
                                        daemon_teardown),
        cmocka_unit_test_setup_teardown(a_quantised_weight_is_tuned_too, setup, daemon_teardown),
        cmocka_unit_test_setup_teardown(a_damaged_cache_is_an_empty_one, setup, daemon_teardown),
        cmocka_unit_test_setup_teardown(a_name_stands_for_every_weight_under_it, setup,
                                        daemon_teardown),
        cmocka_unit_test_setup_teardown(another_user_tunes_only_its_own_handle, setup,
                                        daemon_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
