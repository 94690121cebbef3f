/* bskctl and the examples, run as a user runs them. */
#include "tests/support/bskctl.h"
#include "tests/support/daemon.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

static void create_named(void **state, const char *name) {
    static const uint16_t values[3][2];
    bsk_weight weight;
    bsk_weight_spec spec = bsk_bsr_spec(3, 4, bsk_vector((int32_t[]){0, 1}, BSK_I32, 2),
                                        bsk_vector((int32_t[]){1}, BSK_I32, 1),
                                        bsk_array(values, BSK_BF16, 3, (int64_t[]){1, 3, 2}));
    spec.name = name;
    assert_ok(bsk_weight_create(((struct daemon *)*state)->venue.client, &spec, &weight));
}

TEST(status) {
    const struct daemon *daemon = *state;
    int pid;
    int jobs;
    const char *backend;
    assert_serves(daemon->venue);
    assert_unpacks(ask("status"), "{si s[{ss si}!]}", "pid", &pid, "devices", "backend", &backend,
                   "jobs", &jobs);
    assert_int_equal(pid, daemon->process.pid);
    assert_int_equal(jobs, 1);
    assert_string_equal(backend, backend_is_gpu() ? "cuda" : "cpu");
    assert_contains(process_run("env BSK_SOCKET= bskctl --socket %s status", daemon->socket)->out,
                    "KERNELS");
}

TEST(weights_and_unload) {
    const char *name;
    const char *dtype;
    int cols;
    int block_rows;
    create_named(state, "naïve \"%n\"");
    assert_unpacks(ask("weights"), "{s[{ss ss si si}!]}", "weights", "name", &name, "dtype", &dtype,
                   "cols", &cols, "block_rows", &block_rows);
    assert_string_equal(name, "naïve \"%n\"");
    assert_string_equal(dtype, "bf16");
    assert_true(cols == 4 && block_rows == 3);
    assert_contains(process_run("bskctl weights")->out, "naïve \"%n\"  bsr");
    assert_contains(process_run("bskctl weights")->out, "FORM");

    assert_unpacks(ask("unload 'naïve \"%n\"'"), "{s[{ss}!]}", "unloaded", "name", &name);
    assert_unpacks(ask("weights"), "{s[{sn}!]}", "weights", "name"); /* our handle still holds it */
    const struct outcome *again = process_run("bskctl unload other");
    assert_int_equal(again->status, 1);
    assert_contains(again->err, "no weight is named \"other\"");
}

TEST(a_long_list_comes_whole) {
    for (int i = 0; i < 300; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        create_named(state, name);
    }
    assert_int_equal(json_array_size(json_object_get(ask("weights"), "weights")), 300);
}

TEST(clients) {
    bsk_connect_options options = {.size = sizeof options, .name = "replica 2"};
    struct venue venue = ((struct daemon *)*state)->venue;
    const char *name;
    int pid;
    int jobs;
    assert_ok(bsk_connect(&options, &venue.client));
    assert_serves(venue);
    assert_unpacks(ask("clients"), "{s[{} {ss si si}!]}", "clients", "name", &name, "pid", &pid,
                   "jobs", &jobs);
    assert_string_equal(name, "replica 2");
    assert_true(pid == getpid() && jobs == 1);
    assert_contains(process_run("bskctl clients")->out, "replica 2");
    bsk_disconnect(venue.client);
}

TEST(bench_counts_stored_blocks_only) {
    double density;
    double tflops;
    double kernel_us;
    const char *shape;
    assert_unpacks(
        ask("bench bsr --shape 64x256x512 --block 32x16 --density 25% --dtype bf16 --repeats 3"),
        "{s{s[{ss sF sF sF}{}!]!}}", "suites", "bsr", "shape", &shape, "density", &density,
        "tflops", &tflops, "kernel_us", &kernel_us);
    assert_string_equal(shape, "64x256x512");
    assert_true(density == 0.25);
    assert_true(fabs(tflops * kernel_us * 1e6 / (2.0 * 64 * 256 * 512) - 0.25) < 1e-6);
}

TEST(a_sweep_covers_every_block_and_density) {
    json_t *rows;
    double us;
    assert_unpacks(ask("bench bsr --sweep --shape 16x128x256 --repeats 1"), "{s{so}}", "suites",
                   "bsr", &rows);
    assert_int_equal(json_array_size(rows), 4 * 8);
    assert_unpacks(json_array_get(rows, 31), "{s{sF}}", "tokens_16", "kernel_us", &us);
    assert_true(us > 0);
}

TEST(bench_runs_every_suite) {
    const struct outcome *outcome = process_run("bskctl bench --repeats 1");
    assert_int_equal(outcome->status, 0);
    assert_contains(outcome->out, backend_is_gpu() ? "NVIDIA" : "cpu backend: small sizes");
    assert_contains(outcome->out, "power-law");
    assert_contains(outcome->out, "\ndense\n");
    assert_contains(outcome->out, "\nhandoff\n");
}

TEST(wrong_usage) {
    const char *const wrong[] = {"",
                                 "nonsense",
                                 "status extra",
                                 "unload",
                                 "tune",
                                 "bench dense --sweep",
                                 "status --shape 1",
                                 "--nonsense",
                                 "bench nonsense",
                                 "bench --shape 1x2",
                                 "bench --shape 0",
                                 "bench --density 2",
                                 "bench --dtype f64",
                                 "bench dense --block 4",
                                 "bench --repeats"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(process_run("bskctl %s", wrong[i])->status, 2);
    const struct outcome *outcome =
        process_run("bskctl status --socket %s/none", ((struct daemon *)*state)->folder);
    assert_int_equal(outcome->status, 1);
    assert_contains(outcome->err, "start bskd");
}

TEST(examples) {
    assert_contains(process_run("example_sparse_gemm")->out, ": 0 of 16384 outputs wrong");
    assert_int_equal(process_run("test_cplusplus")->status, 0);
    if (backend_is_gpu()) {
        assert_contains(process_run("example_device_memory")->out, ": 0 of 262144 outputs wrong");
        assert_contains(process_run("example_graph")->out, ": 0 of 25600 outputs wrong");
    }
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(status),
        WITH_DAEMON(weights_and_unload),
        WITH_DAEMON(a_long_list_comes_whole),
        WITH_DAEMON(clients),
        WITH_DAEMON(bench_counts_stored_blocks_only),
        WITH_DAEMON(a_sweep_covers_every_block_and_density),
        WITH_DAEMON(bench_runs_every_suite),
        WITH_DAEMON(wrong_usage),
        WITH_DAEMON(examples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
