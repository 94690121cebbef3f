/* bskctl and the examples, run as a user runs them. */
#include "tests/support/bskctl.h"
#include "client/bskctl/print.h"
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
    assert_ok(bsk_weight_create(((struct daemon *)*state)->target.client, &spec, &weight));
}

TEST(status) {
    const struct daemon *daemon = *state;
    int pid;
    int jobs;
    const char *backend;
    assert_serves(daemon->target);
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
    struct memory_target target = ((struct daemon *)*state)->target;
    const char *name;
    int pid;
    int jobs;
    assert_ok(bsk_connect(&options, &target.client));
    assert_serves(target);
    assert_unpacks(ask("clients"), "{s[{} {ss si si}!]}", "clients", "name", &name, "pid", &pid,
                   "jobs", &jobs);
    assert_string_equal(name, "replica 2");
    assert_true(pid == getpid() && jobs == 1);
    assert_contains(process_run("bskctl clients")->out, "replica 2");
    bsk_disconnect(target.client);
}

TEST(bench_counts_stored_blocks_only) {
    double density;
    double tflops;
    double kernel_us;
    const char *shape;
    assert_unpacks(ask("bench bsr --shape 64x256x512 --block 32x16 --density 25% --dtype bf16 "
                       "--repeats 3 --small"),
                   "{s{s[{ss sF sF sF}{}!]!}}", "suites", "bsr", "shape", &shape, "density",
                   &density, "tflops", &tflops, "kernel_us", &kernel_us);
    assert_string_equal(shape, "64x256x512");
    assert_true(density == 0.25);
    assert_true(fabs(tflops * kernel_us * 1e6 / (2.0 * 64 * 256 * 512) - 0.25) < 1e-6);
}

TEST(a_sweep_covers_every_block_and_density) {
    json_t *rows;
    double us;
    assert_unpacks(ask("bench bsr --sweep --shape 16x128x256 --repeats 1 --small"), "{s{so}}",
                   "suites", "bsr", &rows);
    assert_int_equal(json_array_size(rows), 4 * 8);
    assert_unpacks(json_array_get(rows, 31), "{s{sF}}", "tokens_16", "kernel_us", &us);
    assert_true(us > 0);
}

static void assert_has_peers(const json_t *row, const char *kernels) {
    const char *dtype = json_text(row, "dtype");
    bool is_8_bit = !strcmp(dtype, "e4m3") || !strcmp(dtype, "i8");
    assert_true(json_number(row, "speedup_over_cublas") > 0);
    if (strcmp(dtype, "e4m3") != 0 || strcmp(kernels, "hopper") == 0) /* older cards have no FP8 */
        assert_int_equal(json_number(row, "speedup_over_cublaslt") > 0, is_8_bit);
}

TEST(bench_runs_every_suite) {
    static const char *const suites[] = {"bsr", "dense",   "sparse24", "nvfp4",
                                         "mla", "handoff", "tenants"};
    const json_t *report = ask("bench --repeats 1 --small");
    assert_contains(json_text(report, "note"), "small sizes");
    assert_int_equal(json_object_size(json_object_get(report, "suites")), COUNT_OF(suites));
    for (size_t i = 0; i < COUNT_OF(suites); i++) {
        const json_t *rows = json_object_get(json_object_get(report, "suites"), suites[i]);
        assert_true(json_array_size(rows) >= 3);
        for (size_t r = 0; backend_is_gpu() && r < json_array_size(rows); r++)
            if (json_text(json_array_get(rows, r), "shape"))
                assert_has_peers(json_array_get(rows, r), json_text(report, "kernels"));
    }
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
        process_run("bskctl status --socket %s.none", getenv("BSK_SOCKET"));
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
    };
    const struct CMUnitTest on_one_daemon[] = {
        cmocka_unit_test(bench_counts_stored_blocks_only),
        cmocka_unit_test(a_sweep_covers_every_block_and_density),
        cmocka_unit_test(bench_runs_every_suite),
        cmocka_unit_test(wrong_usage),
        cmocka_unit_test(examples),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return run_with_daemon(on_one_daemon, COUNT_OF(on_one_daemon), "",
                           &(struct memory_target){0}) ||
           failed;
}
