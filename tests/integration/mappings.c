/* The daemon's side of direct mode: who may map a weight, what lies beside it, and who pays. */
#include "client/bskctl/tune/choices.h"
#include "kernels/formats/layout.h"
#include "tests/support/direct.h"
#include "tests/support/raw.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALICE = 12345, BOB, ADMINISTRATOR, FORBIDDEN };
enum { COLS = 64, SMALL = 64, LARGE = 9000 }; /* rows */
enum { QUOTA = 8 << 20, MIB = 1 << 20 };

static const char config[] = "[daemon]\nsocket_mode = 0666\n"
                             "[quota]\nweight_memory = 8M\n"
                             "[user 12347]\nadministrator = yes\n"
                             "[user 12348]\ndirect = no\n";

static struct daemon *bskd;
static bsk_client *client; /* each test's own */
static struct raw raw;     /* likewise */

static bsk_status try_creating(bsk_client *owner, bsk_weight_spec spec, int64_t rows,
                               bsk_weight *weight) {
    static uint16_t row[COLS];
    spec.size = sizeof spec;
    spec.structure = BSK_DENSE;
    spec.values = bsk_matrix(row, BSK_F16, rows, COLS);
    spec.values.stride[0] = 0;
    return bsk_weight_create(owner, &spec, weight);
}

/* Only its name holds it. Returns its bytes. */
static uint64_t load(bsk_client *owner, const char *name, uint32_t flags, int64_t rows) {
    bsk_weight weight;
    bsk_weight_info info = {.size = sizeof info};
    assert_ok(try_creating(owner, (bsk_weight_spec){.name = name, flags}, rows, &weight));
    assert_ok(bsk_weight_get_info(owner, weight, &info));
    assert_int_equal(info.flags & BSK_WEIGHT_TRUSTS_USERS, flags & BSK_WEIGHT_TRUSTS_USERS);
    assert_ok(bsk_weight_close(owner, weight));
    return info.bytes;
}

/* Its layers are "a" and "b". */
static void load_model(bsk_client *owner, const char *name, uint32_t flags) {
    bsk_model model;
    assert_ok(bsk_model_create(owner, name, flags, &model));
    for (char layer[] = "a"; *layer <= 'b'; ++*layer) {
        bsk_weight weight;
        assert_ok(try_creating(owner, (bsk_weight_spec){.model = model}, SMALL, &weight));
        assert_ok(bsk_model_add_weight(owner, model, layer, weight));
        assert_ok(bsk_weight_close(owner, weight));
    }
    assert_ok(bsk_model_publish(owner, model));
    assert_ok(bsk_model_close(owner, model));
}

static const Wire__Mapping *map(uint64_t handle) {
    const Wire__Reply *reply = raw_map(&raw, handle);
    if (reply->body_case != WIRE__REPLY__BODY_MAPPING)
        fail_test("%s", reply->error->text);
    assert_int_equal(raw.fds.count, 1);
    return reply->mapping;
}

static const Wire__Mapping *map_named(const char *name) {
    return map(raw_open_weight(&raw, name));
}

#define ASK(CASE, field, number)                                                                   \
    raw_call(&raw, REQUEST(CASE, field, &((Wire__Id){MESSAGE(id), number})), -1)

static const Wire__Weights *list_weights(void) {
    return ASK(LIST_WEIGHTS, list_weights, 0)->weights;
}

/* What this user has of its weight_memory, as a refusal tells it. */
static uint64_t charged(void) {
    bsk_weight weight;
    assert_refused(try_creating(client, (bsk_weight_spec){0}, QUOTA / COLS, &weight), BSK_LIMIT,
                   "weight_memory");
    return strtoull(strstr(bsk_last_error(), " has ") + strlen(" has "), NULL, 10);
}

static bool holds_nothing(void) {
    const Wire__Device *device = raw_device(&raw);
    return !device->weights && !device->weight_bytes && !device->mapped_bytes &&
           !device->unloaded_bytes && !device->allocated_bytes && !device->allocations;
}

static int connect_both(void **state) {
    (void)state;
    client = connect_on_host().client;
    raw_open(&raw);
    return 0;
}

/* After every test, all that the daemon counts must return to zero. */
static int clear_up(void **state) {
    bsk_disconnect(client);
    raw_close(&raw);
    connect_both(state);
    const Wire__Weights *left = list_weights();
    for (size_t i = 0; i < left->n_weights; i++)
        if (left->weights[i]->name)
            assert_ok(bsk_weight_unload(client, left->weights[i]->name));
    assert_eventually(holds_nothing() && !charged());
    return 0;
}

/* ---- Who may map ---- */

static void map_all(void *unused) {
    (void)unused;
    static const char *const names[] = {"private", "shared", "trusted", "closed/a", "open/a"};
    raw_open(&raw);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        map_named(names[i]);
}

static void load_all(void *unused) {
    bsk_client *owner = connect_on_host().client;
    load(owner, "private", 0, SMALL);
    load(owner, "shared", BSK_WEIGHT_SHARED, SMALL);
    load(owner, "trusted", BSK_WEIGHT_TRUSTS_USERS, SMALL);
    load_model(owner, "closed", BSK_WEIGHT_SHARED);
    load_model(owner, "open", BSK_WEIGHT_TRUSTS_USERS);
    map_all(unused);
}

static void assert_denied(const char *name, const char *cause) {
    assert_error(raw_map(&raw, raw_open_weight(&raw, name)), BSK_DENIED, cause);
    assert_int_equal(raw.fds.count, 0);
}

static void map_only_trusted(void *unused) {
    (void)unused;
    raw_open(&raw);
    map_named("trusted");
    map_named("open/b");
    assert_denied("shared", "belongs to user 12345");
    assert_denied("closed/b", "BSK_WEIGHT_TRUSTS_USERS");
}

static void map_nothing(void *unused) {
    (void)unused;
    raw_open(&raw);
    load(connect_on_host().client, "own", 0, SMALL);
    assert_denied("own", "direct = no for user 12348");
    assert_denied("trusted", "direct = no for user 12348");
}

TEST(owners_administrators_and_trusted_users_may_map) {
    as_user(ALICE, load_all);
    as_user(ADMINISTRATOR, map_all);
    as_user(BOB, map_only_trusted);
    as_user(FORBIDDEN, map_nothing);
}

TEST(a_model_and_its_weights_trust_alike) {
    bsk_model wary;
    bsk_model trusting;
    bsk_weight weight;
    assert_ok(bsk_model_create(client, "wary", BSK_WEIGHT_SHARED, &wary));
    assert_ok(bsk_model_create(client, "trusting", BSK_WEIGHT_TRUSTS_USERS, &trusting));
    bsk_weight_spec spec = {.flags = BSK_WEIGHT_TRUSTS_USERS, .model = wary};
    assert_refused(try_creating(client, spec, SMALL, &weight), BSK_INVALID, "its model does not");
    spec.model.id = 0;
    assert_ok(try_creating(client, spec, SMALL, &weight));
    assert_refused(bsk_model_add_weight(client, wary, "a", weight), BSK_INVALID,
                   "only the weight trusts");
    assert_ok(try_creating(client, (bsk_weight_spec){0}, SMALL, &weight));
    assert_refused(bsk_model_add_weight(client, trusting, "a", weight), BSK_INVALID,
                   "only the model trusts");
}

TEST(a_wrong_layout_or_handle_is_refused) {
    load(client, "w", 0, SMALL);
    Wire__MapWeight newer = {MESSAGE(map_weight), raw_open_weight(&raw, "w"), LAYOUT_VERSION + 1};
    assert_error(raw_call(&raw, REQUEST(MAP_WEIGHT, map_weight, &newer), -1), BSK_UNSUPPORTED,
                 "install the daemon's version");
    assert_int_equal(raw.fds.count, 0);
    assert_error(raw_map(&raw, newer.handle + 1), BSK_NOT_FOUND, "no weight handle");
    assert_error(ASK(UNMAP_WEIGHT, unmap_weight, newer.handle + 1), BSK_NOT_FOUND,
                 "no weight handle");
    assert_int_equal(raw_device(&raw)->mapped_bytes, 0);
}

TEST(a_mapping_has_the_choices_of_its_handle) {
    bsk_weight weight;
    struct choices choices;
    assert_ok(try_creating(client, (bsk_weight_spec){.name = "w"}, SMALL, &weight));
    uint64_t earlier = raw_open_weight(&raw, "w");
    assert_works(choices_get(client, weight, &choices, &error));
    strcpy(choices.chosen[1], "split");
    assert_works(choices_set(client, weight, &choices, true, &error));
    const Wire__Mapping *mapping = map_named("w");
    assert_int_equal(mapping->n_choices, choices.class_count);
    for (size_t i = 0; i < choices.class_count; i++)
        assert_string_equal(mapping->choices[i], choices.chosen[i]);
    assert_string_equal(map(earlier)->choices[1], "");
}

/* ---- Allocations ---- */

static void assert_apart(const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(map_named(names[i])->allocation, map_named(names[j])->allocation);
}

static void assert_neighbours(const char *first, const char *second, uint64_t bytes) {
    assert_int_equal(map_named(first)->allocation, map_named(second)->allocation);
    assert_true(map_named(first)->offset + bytes <= map_named(second)->offset);
}

TEST(only_small_weights_of_one_model_or_connection_share_an_allocation) {
    static const char *const names[] = {"a", "trusted a", "large", "m/a", "n/a"};
    uint64_t bytes = load(client, "a", 0, SMALL);
    load(client, "trusted a", BSK_WEIGHT_TRUSTS_USERS, SMALL);
    load(client, "large", 0, LARGE);
    load_model(client, "m", 0);
    load_model(client, "n", 0);
    load(client, "b", BSK_WEIGHT_SHARED, SMALL);
    load(client, "trusted b", BSK_WEIGHT_TRUSTS_USERS, SMALL);
    assert_apart(names, COUNT_OF(names));
    assert_neighbours("a", "b", bytes);
    assert_neighbours("trusted a", "trusted b", bytes);
    assert_neighbours("m/a", "m/b", bytes);
    assert_int_equal(raw_device(&raw)->allocations, COUNT_OF(names));
}

static void load_by_user(void *unused) {
    (void)unused;
    load(connect_on_host().client, geteuid() == ALICE ? "hers" : "his", BSK_WEIGHT_TRUSTS_USERS,
         SMALL);
}

TEST(two_owners_never_share_an_allocation) {
    as_user(ALICE, load_by_user);
    as_user(BOB, load_by_user);
    assert_apart((const char *[]){"hers", "his"}, 2);
}

TEST(a_cpu_devices_descriptor_is_only_for_reading) {
    if (backend_is_gpu())
        skip();
    load(client, "w", 0, SMALL);
    size_t bytes = map_named("w")->allocation_bytes;
    int fd = raw.fds.fd[0];
    void *readable = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(readable, MAP_FAILED);
    assert_int_equal(mprotect(readable, bytes, PROT_READ | PROT_WRITE), -1);
    assert_ptr_equal(mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
    assert_int_equal(pwrite(fd, "x", 1, 0), -1);
    assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), -1);
    assert_int_equal(ftruncate(fd, 0), -1);
    assert_int_equal(ftruncate(fd, 2 * (off_t)bytes), -1);
    munmap(readable, bytes);
}

/* Each model has an allocation of its own, for one small weight. */
TEST(scattered_allocations_are_bounded) {
    enum { BOUND = 2 * QUOTA + 512 * MIB, ALLOCATIONS = BOUND / (2 * MIB) };
    bsk_weight_spec spec = {0};
    bsk_weight weight;
    for (int i = 0; i <= ALLOCATIONS; i++) {
        assert_ok(bsk_model_create(client, "m", 0, &spec.model));
        if (i < ALLOCATIONS)
            assert_ok(try_creating(client, spec, SMALL, &weight));
    }
    assert_refused(try_creating(client, spec, SMALL, &weight), BSK_LIMIT, "as one model");
    assert_eventually(raw_device(&raw)->allocated_bytes == BOUND);
}

/* ---- Lifetimes ---- */

static void map_and_wait(void *is_mapped) {
    raw_open(&raw);
    map_named("w");
    map_named("w");
    *(atomic_bool *)is_mapped = true;
    pause();
}

TEST(an_unloaded_weight_lasts_until_its_client_is_killed) {
    atomic_bool *is_mapped = shared_with_children(sizeof *is_mapped);
    uint64_t bytes = load(client, "w", 0, LARGE);
    pid_t child = child_start(geteuid(), map_and_wait, (void *)is_mapped);
    assert_eventually(*is_mapped);
    assert_ok(bsk_weight_unload(client, "w"));

    const Wire__Weight *weight = list_weights()->weights[0];
    assert_null(weight->name);
    assert_string_equal(weight->former_name, "w");
    assert_int_equal(weight->mappings, 2);
    assert_int_equal(weight->n_mapped_by, 1);
    assert_int_equal(weight->mapped_by[0]->pid, child);
    const Wire__Clients *clients = ASK(LIST_CLIENTS, list_clients, 0)->clients;
    assert_int_equal(clients->clients[clients->n_clients - 1]->mapped_weights, 2);
    assert_int_equal(clients->clients[clients->n_clients - 1]->mapped_bytes, 2 * bytes);
    assert_int_equal(raw_device(&raw)->mapped_bytes, bytes);
    assert_int_equal(raw_device(&raw)->unloaded_bytes, bytes);
    assert_int_equal(charged(), bytes);

    kill(child, SIGKILL);
    child_wait(child);
    assert_eventually(holds_nothing() && !charged());
}

TEST(a_gone_weight_is_charged_while_its_neighbour_is_mapped) {
    uint64_t kept = load(client, "kept", 0, SMALL);
    uint64_t gone = load(client, "gone", 0, 2 * SMALL);
    uint64_t handle = raw_open_weight(&raw, "kept");
    map(handle);
    map(handle); /* which counts once */
    assert_ok(bsk_weight_unload(client, "gone"));
    assert_eventually(raw_device(&raw)->weights == 1);
    assert_int_equal(raw_device(&raw)->unloaded_bytes, gone);
    assert_int_equal(charged(), kept + gone);

    assert_null(ASK(UNMAP_WEIGHT, unmap_weight, handle)->error);
    assert_int_equal(raw_device(&raw)->mapped_bytes, 0);
    assert_int_equal(raw_device(&raw)->unloaded_bytes, 0);
    assert_int_equal(charged(), kept);
}

/* ---- Descriptors ---- */

static int unread_bytes(void) {
    int bytes;
    assert_false(ioctl(raw.socket.fd, FIONREAD, &bytes));
    return bytes;
}

/* Returns the number of unread replies, the last of which the daemon has had no room to send. */
static int fill_the_socket(void) {
    Wire__Empty empty = {MESSAGE(empty)};
    struct raw other;
    raw_open(&other);
    int requests = 0;
    for (int before = -1; before != unread_bytes(); requests++) {
        before = unread_bytes();
        raw_send(&raw, REQUEST(GET_STATUS, get_status, &empty), -1);
        raw_device(&other); /* after two turns of its loop, the daemon has read that request */
        raw_device(&other);
    }
    raw_close(&other);
    return requests;
}

/* A frame that came with the wrong number of descriptors would not be read. */
TEST(a_descriptor_keeps_its_place_behind_unread_replies) {
    enum { MAPS = 3 };
    load(client, "w", 0, SMALL);
    uint64_t handle = raw_open_weight(&raw, "w");
    int unread = fill_the_socket();
    raw_send_maps(&raw, handle, MAPS);
    load(client, "meanwhile", 0, SMALL);
    for (int i = 0; i < unread + MAPS; i++) {
        assert_int_equal(raw_receive(&raw)->body_case,
                         i < unread ? WIRE__REPLY__BODY_STATUS : WIRE__REPLY__BODY_MAPPING);
        assert_int_equal(raw.fds.count, i >= unread);
    }
    map(handle);
}

static size_t daemons_descriptors(void) {
    char pattern[32];
    glob_t found;
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", bskd->pid);
    assert_false(glob(pattern, 0, NULL, &found));
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* The first round lets the driver open what it keeps. Each leaves a descriptor unsent. */
TEST(no_descriptor_is_left_behind) {
    size_t before = 0;
    for (int round = 0; round < 2; round++) {
        before = daemons_descriptors();
        load(client, "large", 0, LARGE);
        load_model(client, "m", 0);
        map_named("m/a");
        uint64_t handle = raw_open_weight(&raw, "large");
        fill_the_socket();
        raw_send_maps(&raw, handle, 1);
        load(client, "meanwhile", 0, SMALL);
        clear_up(state);
    }
    assert_eventually(daemons_descriptors() <= before);
}

/* ---- Through libbsk ---- */

static bsk_priority priority_of(bsk_priority asked) {
    bsk_info info = {.size = sizeof info};
    bsk_client *other = connect_as(asked, 0).client;
    assert_ok(bsk_get_info(other, &info));
    const Wire__Clients *clients = ASK(LIST_CLIENTS, list_clients, 0)->clients;
    assert_int_equal(clients->clients[clients->n_clients - 1]->priority,
                     info.priority ? info.priority : BSK_PRIORITY_NORMAL);
    bsk_disconnect(other);
    return info.priority;
}

TEST(the_environment_gives_the_default_priority) {
    bsk_client *other;
    setenv("BSK_PRIORITY", "Low", 1);
    assert_int_equal(priority_of(BSK_PRIORITY_DEFAULT), BSK_PRIORITY_LOW);
    assert_int_equal(priority_of(BSK_PRIORITY_HIGH), BSK_PRIORITY_HIGH);
    setenv("BSK_PRIORITY", "urgent", 1);
    assert_refused(bsk_connect(NULL, &other), BSK_INVALID, "low, normal or high, not \"urgent\"");
    setenv("BSK_PRIORITY", "", 1);
    assert_int_equal(priority_of(BSK_PRIORITY_DEFAULT), BSK_PRIORITY_DEFAULT);
}

TEST(a_replaced_weight_stays_right_until_it_is_closed) {
    struct memory_target target = connect_default();
    struct gemm_problem problem;
    small_problem(target, &problem);
    assert_ok(bsk_weight_publish(target.client, problem.job.weight, "w", 0));
    map_problem(&problem);
    uint64_t old_bytes = charged();
    uint64_t new_bytes = load(target.client, "w", 0, SMALL);
    assert_right_directly(&problem);
    assert_string_equal(list_weights()->weights[0]->former_name, "w");
    assert_int_equal(list_weights()->weights[0]->mapped_by[0]->pid, getpid());
    assert_int_equal(raw_device(&raw)->unloaded_bytes, list_weights()->weights[0]->bytes);
    assert_int_equal(charged(), old_bytes + new_bytes);

    gemm_problem_destroy(&problem);
    assert_int_equal(raw_device(&raw)->mapped_bytes, 0);
    assert_int_equal(raw_device(&raw)->unloaded_bytes, 0);
    assert_eventually(charged() == new_bytes);
    bsk_disconnect(target.client);
}

#define CLEARED_UP(test) cmocka_unit_test_teardown(test, clear_up)

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        CLEARED_UP(owners_administrators_and_trusted_users_may_map),
        CLEARED_UP(a_model_and_its_weights_trust_alike),
        CLEARED_UP(a_wrong_layout_or_handle_is_refused),
        CLEARED_UP(a_mapping_has_the_choices_of_its_handle),
        CLEARED_UP(only_small_weights_of_one_model_or_connection_share_an_allocation),
        CLEARED_UP(two_owners_never_share_an_allocation),
        CLEARED_UP(a_cpu_devices_descriptor_is_only_for_reading),
        CLEARED_UP(scattered_allocations_are_bounded),
        CLEARED_UP(an_unloaded_weight_lasts_until_its_client_is_killed),
        CLEARED_UP(a_gone_weight_is_charged_while_its_neighbour_is_mapped),
        CLEARED_UP(a_descriptor_keeps_its_place_behind_unread_replies),
        CLEARED_UP(no_descriptor_is_left_behind),
        CLEARED_UP(the_environment_gives_the_default_priority),
        /* Last, because it starts CUDA, which forked children could not use. */
        CLEARED_UP(a_replaced_weight_stays_right_until_it_is_closed),
    };
    bskd = daemon_start(config, "");
    int failures = cmocka_run_group_tests(tests, connect_both, NULL);
    bsk_disconnect(client);
    raw_close(&raw);
    daemon_stop(bskd);
    return failures != 0;
}
