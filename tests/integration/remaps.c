/* Live updates: a model's next version is mapped where the last one was. */
#include "tests/support/direct.h"
#include "tests/support/models.h"
#include "tests/support/raw.h"

#include <stdio.h>

enum { LAYERS = 3, COLS = 64 };

static struct memory_target target;
static struct counter counter;
static struct raw raw;

/* A reader of model "m". */
struct reader {
    bsk_model model;
    bsk_weight weights[LAYERS];
};

static struct reader open_reader(void) {
    struct reader reader;
    reader.model = open_layers(target.client, "m", "abc", reader.weights);
    return reader;
}

static struct reader map_reader(void) {
    struct reader reader = open_reader();
    map_all_of(target.client, reader.weights, LAYERS);
    return reader;
}

static void close_reader(struct reader reader) {
    close_layers(target.client, reader.model, reader.weights, LAYERS);
}

static bsk_status remap(struct reader old, struct reader next) {
    return bsk_weight_remap(target.client, old.weights, next.weights, LAYERS);
}

static bsk_model start_draft(void) {
    return draft_model(target.client, "m", "", 0);
}

static void finish_draft(bsk_model draft) {
    assert_ok(bsk_model_publish(target.client, draft));
    assert_ok(bsk_model_close(target.client, draft));
}

/* Layer "a" has `first`, "b" one more and "c" two more, whichever is made first. */
static void publish_version(int first, bool backwards) {
    bsk_model draft = start_draft();
    add_layers(target.client, draft, backwards ? "cba" : "abc", first + 2 * backwards,
               backwards ? -1 : 1);
    finish_draft(draft);
}

static int read_directly(bsk_weight weight) {
    assert_ok(run_direct(target.client, reading_job(&counter, weight)));
    return counter_read(&counter);
}

static void assert_reads(struct reader reader, int first) {
    for (int i = 0; i < LAYERS; i++)
        assert_int_equal(read_directly(reader.weights[i]), first + i);
}

static void assert_unmapped(bsk_weight weight) {
    assert_refused(run_direct(target.client, reading_job(&counter, weight)), BSK_NOT_FOUND,
                   "has not mapped");
}

static void add_zeros(bsk_model draft, const char *layer, int64_t rows, bsk_dtype dtype) {
    static uint16_t row[COLS];
    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(row, dtype, rows, rows > 1 ? COLS : 1));
    spec.values.stride[0] = 0;
    spec.model = draft;
    spec.layer = layer;
    assert_ok(bsk_weight_create(target.client, &spec, &weight));
    assert_ok(bsk_model_add_weight(target.client, draft, layer, weight));
    assert_ok(bsk_weight_close(target.client, weight));
}

static int set_up(void **state) {
    (void)state;
    counter_create(target, &counter);
    raw_open(&raw);
    return 0;
}

/* Each test closes its handles, so all that the daemon counts must return to zero. */
static int clear_up(void **state) {
    (void)state;
    assert_ok(bsk_model_unload(target.client, "m"));
    assert_eventually(!raw_device(&raw)->allocations && !raw_device(&raw)->weights);
    assert_int_equal(raw_device(&raw)->mapped_bytes + raw_device(&raw)->unloaded_bytes, 0);
    counter_destroy(&counter);
    raw_close(&raw);
    return 0;
}

TEST(a_reader_takes_up_a_version_and_may_skip_some) {
    publish_version(10, false);
    struct reader old = map_reader();
    uint64_t mapped_bytes = raw_device(&raw)->mapped_bytes;
    publish_version(20, true);
    publish_version(30, true);
    assert_reads(old, 10);

    struct reader next = open_reader();
    assert_ok(remap(old, next));
    assert_reads(next, 30);
    assert_unmapped(old.weights[0]);
    assert_int_equal(value_of(target.client, old.weights[0]), 10);
    assert_int_equal(raw_device(&raw)->mapped_bytes, mapped_bytes);
    assert_ok(remap(next, old));
    assert_reads(old, 10);
    assert_ok(remap(old, next));

    close_reader(old);
    assert_eventually(raw_device(&raw)->allocations == 1);
    assert_reads(next, 30);
    close_reader(next);
}

TEST(two_handles_on_one_version_are_independent) {
    publish_version(10, false);
    struct reader stays = map_reader();
    struct reader moves = map_reader();
    publish_version(20, false);
    struct reader next = open_reader();
    assert_ok(remap(moves, next));
    assert_reads(stays, 10);
    assert_reads(next, 20);
    close_reader(moves);
    close_reader(stays);
    close_reader(next);
}

TEST(a_weight_may_be_on_both_sides) {
    publish_version(10, false);
    struct reader old = map_reader();
    struct reader same = open_reader();
    assert_ok(remap(old, same));
    close_reader(old);
    assert_reads(same, 10);
    close_reader(same);
}

/* Takes the mapped reader of the version 10, and leaves it as it was. */
static void assert_not_in_place(struct reader old, const char *cause) {
    uint64_t mapped_bytes = raw_device(&raw)->mapped_bytes;
    struct reader next = open_reader();
    assert_refused(remap(old, next), BSK_UNSUPPORTED, cause);
    assert_reads(old, 10);
    assert_unmapped(next.weights[0]);
    assert_int_equal(raw_device(&raw)->mapped_bytes, mapped_bytes);
    close_reader(next);
}

TEST(what_cannot_be_done_in_place_changes_nothing) {
    publish_version(10, false);
    struct reader old = map_reader();
    bsk_model draft = start_draft();
    add_layers(target.client, draft, "ab", 20, 1);
    assert_ok(bsk_model_add_weight(target.client, draft, "c", old.weights[2]));
    finish_draft(draft);
    assert_not_in_place(old, "weight 2: the new weight is not placed");

    draft = start_draft();
    add_layers(target.client, draft, "ab", 20, 1);
    add_zeros(draft, "c", 1, BSK_BF16);
    finish_draft(draft);
    assert_not_in_place(old, "weight 2: the format changes from f16 to bf16");

    draft = start_draft();
    add_layers(target.client, draft, "ab", 20, 1);
    add_zeros(draft, "c", 256, BSK_F16);
    finish_draft(draft);
    assert_not_in_place(old, "weight 2: the shape changes from 1x1x1 to 1x256x64");

    assert_ok(bsk_model_unload(target.client, "m"));
    publish_version(20, true);
    assert_not_in_place(old, "weight 0: the new weight is not placed");
    close_reader(old);
}

TEST(the_list_must_have_every_mapped_neighbour) {
    publish_version(10, false);
    struct reader old = map_reader();
    publish_version(20, false);
    struct reader next = open_reader();
    assert_refused(bsk_weight_remap(target.client, old.weights, next.weights, 2), BSK_UNSUPPORTED,
                   "has 3 mapped weights, and the list has only 2");
    assert_reads(old, 10);
    assert_ok(bsk_weight_close(target.client, old.weights[2]));
    assert_ok(bsk_weight_remap(target.client, old.weights, next.weights, 2));
    assert_ok(bsk_weight_map(target.client, next.weights[2]));
    assert_reads(next, 20);
    close_layers(target.client, old.model, old.weights, 2);
    close_reader(next);
}

TEST(wrong_lists_are_refused) {
    bsk_client *client = target.client;
    publish_version(10, false);
    struct reader old = map_reader();
    struct reader next = open_reader();
    struct reader wrong = next;
    assert_ok(bsk_weight_remap(client, NULL, NULL, 0));
    assert_refused(bsk_weight_remap(client, old.weights, NULL, 1), BSK_INVALID, "weights");
    assert_refused(remap(next, old), BSK_NOT_FOUND, "has not mapped the old");
    assert_refused(remap(old, old), BSK_INVALID, "is mapped already");
    wrong.weights[1] = next.weights[0];
    assert_refused(remap(old, wrong), BSK_INVALID, "given twice");
    wrong.weights[1].id = 1;
    assert_refused(remap(old, wrong), BSK_NOT_FOUND, "no weight handle 1");
    assert_reads(old, 10);
    close_reader(old);
    close_reader(next);

    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(&(uint16_t){0}, BSK_F16, 1, 1));
    spec.layer = "a";
    assert_refused(bsk_weight_create(client, &spec, wrong.weights), BSK_INVALID, "but no model");
}

enum { MANY = PROTOCOL_MAX_MAPPINGS + 44 };

static struct layer_name {
    char text[8];
} name_of(int layer) {
    struct layer_name name;
    snprintf(name.text, sizeof name.text, "%d", layer);
    return name;
}

/* They fill several allocations, and the first has one of its own. */
static bsk_model publish_and_open_many(bool backwards, bsk_weight *weights) {
    bsk_model model = start_draft();
    for (int i = 0; i < MANY; i++) {
        int layer = backwards ? MANY - 1 - i : i;
        add_zeros(model, name_of(layer).text, layer ? 64 * (1 + layer % 5) : 140000, BSK_F16);
    }
    assert_ok(bsk_model_publish(target.client, model));
    for (int layer = 0; layer < MANY; layer++)
        assert_ok(bsk_model_get_weight(target.client, model, name_of(layer).text, &weights[layer]));
    return model;
}

TEST(many_layers_lie_in_twins_of_their_allocations) {
    bsk_weight old[MANY];
    bsk_weight next[MANY];
    bsk_model first = publish_and_open_many(false, old);
    map_all_of(target.client, old, MANY);
    const Wire__Device *before = raw_device(&raw);
    assert_true(before->allocations > 2);
    bsk_model second = publish_and_open_many(true, next);
    assert_int_equal(raw_device(&raw)->allocated_bytes, 2 * before->allocated_bytes);
    assert_ok(bsk_weight_remap(target.client, old, next, MANY));
    close_layers(target.client, first, old, MANY);
    assert_eventually(raw_device(&raw)->allocations == before->allocations);
    assert_int_equal(raw_device(&raw)->mapped_bytes, before->mapped_bytes);
    close_layers(target.client, second, next, MANY);
}

TEST(a_place_in_a_twin_is_used_once) {
    publish_version(10, false);
    bsk_model twin = start_draft();
    bsk_weight weights[2];
    for (int i = 0; i < 2; i++) {
        uint16_t half = i ? 0x4000 : 0x3C00; /* 2 and 1 */
        bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(&half, BSK_F16, 1, 1));
        spec.model = twin;
        spec.layer = "a";
        assert_ok(bsk_weight_create(target.client, &spec, &weights[i]));
    }
    assert_int_equal(value_of(target.client, weights[0]), 1);
    assert_int_equal(value_of(target.client, weights[1]), 2);
    close_layers(target.client, twin, weights, 2);
}

#define CLEARED_UP(test) cmocka_unit_test_setup_teardown(test, set_up, clear_up)

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        CLEARED_UP(a_reader_takes_up_a_version_and_may_skip_some),
        CLEARED_UP(two_handles_on_one_version_are_independent),
        CLEARED_UP(a_weight_may_be_on_both_sides),
        CLEARED_UP(what_cannot_be_done_in_place_changes_nothing),
        CLEARED_UP(the_list_must_have_every_mapped_neighbour),
        CLEARED_UP(wrong_lists_are_refused),
        CLEARED_UP(many_layers_lie_in_twins_of_their_allocations),
        CLEARED_UP(a_place_in_a_twin_is_used_once),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
