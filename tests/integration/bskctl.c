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
    assert_ok(bsk_weight_create(client_of(state), &spec, &weight));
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

    create_named(state, "open");
    assert_contains(process_run("bskctl unload open")->err, "until clients close the weights; `");
    assert_unpacks(ask("unload 'naïve \"%n\"'"), "{s[{ss}!]}", "unloaded", "name", &name);
    assert_unpacks(ask("weights"), "{s[{sn}{sn}!]}", "weights", "name",
                   "name"); /* our handles hold them */
    const struct outcome *again = process_run("bskctl unload other");
    assert_int_equal(again->status, 1);
    assert_contains(again->err, "no weight is named \"other\"");
}

enum { LAYERS = 40, SIDE = 64, LAYER_BYTES = SIDE * SIDE * 2 };

/* Layers l0, l1 and so on, in the daemon's folder. Those from `first_dense` on are not 2:4. */
static void write_checkpoint(const struct daemon *daemon, int first_dense) {
    char path[128];
    json_t *header = json_object();
    for (int i = 0; i < LAYERS; i++) {
        snprintf(path, sizeof path, "l%d.weight", i);
        json_object_set_new(header, path,
                            json_pack("{ss s[ii] s[ii]}", "dtype", "BF16", "shape", SIDE, SIDE,
                                      "data_offsets", i * LAYER_BYTES, (i + 1) * LAYER_BYTES));
    }
    snprintf(path, sizeof path, "%s/model.safetensors", daemon->folder);
    FILE *file = fopen(path, "wbe");
    assert_non_null(file);
    fwrite(&(uint64_t){json_dumpb(header, NULL, 0, 0)}, sizeof(uint64_t), 1, file);
    json_dumpf(header, file, 0);
    for (int i = 0; i < LAYERS * SIDE * SIDE; i++)
        fwrite(&(uint16_t){i % 2 || i >= first_dense * SIDE * SIDE ? 0x3F80 : 0}, 2, 1, file);
    assert_int_equal(fclose(file), 0);
    json_decref(header);
}

static const struct outcome *load_checkpoint(const struct daemon *daemon, int first_dense,
                                             const char *options) {
    char path[128];
    write_checkpoint(daemon, first_dense);
    const struct outcome *outcome = process_run("bskctl load m %s %s", daemon->folder, options);
    snprintf(path, sizeof path, "%s/model.safetensors", daemon->folder);
    assert_int_equal(unlink(path), 0);
    return outcome;
}

TEST(layers_load_in_order_and_the_first_error_counts) {
    assert_int_equal(load_checkpoint(*state, LAYERS, "--2:4")->status, 0);
    const char *rest = process_run("bskctl weights")->out;
    for (int i = 0; i < LAYERS; i++) {
        char name[16];
        snprintf(name, sizeof name, "m/l%d ", i);
        rest = strstr(rest, name);
        assert_non_null(rest);
    }
    assert_int_equal(device_status("allocations"), 1);
    assert_contains(load_checkpoint(*state, 17, "--2:4")->err, "\"l17\": row 0, column 2");
    assert_eventually(device_status("weights") == LAYERS);
    assert_int_equal(device_status("unloaded_bytes"), 0);
}

TEST(a_load_needs_only_the_quota_for_one_layer_at_a_time) {
    struct daemon *strict = daemon_start("[quota]\npending_loads = 1\nweights = 40\n", "");
    assert_int_equal(load_checkpoint(strict, 0, "")->status, 0);
    assert_int_equal(device_status("weights"), LAYERS);
    daemon_stop(strict);
}

TEST(mapped_and_unloaded_weights_show_who_holds_them) {
    bsk_client *client = client_of(state);
    bsk_weight weight;
    bsk_weight_info info = {.size = sizeof info};
    char text[128];
    assert_contains(load_checkpoint(*state, 0, "--trust-users")->out, "TRUSTS");
    assert_null(strstr(process_run("bskctl weights")->out, "MAPPED"));
    assert_ok(bsk_weight_open(client, "m/l3", &weight));
    assert_ok(bsk_weight_get_info(client, weight, &info));
    assert_int_equal(info.flags, BSK_WEIGHT_SHARED | BSK_WEIGHT_TRUSTS_USERS);
    assert_ok(bsk_weight_map(client, weight));
    assert_int_equal(device_status("mapped_bytes"), LAYER_BYTES);
    assert_contains(process_run("bskctl clients")->out, "  8.0 KiB\n");

    const char *note = process_run("bskctl unload m")->err;
    snprintf(text, sizeof text, "mapped by process %d\nbskctl: 312.0 KiB stays in use", getpid());
    assert_contains(note, "bskctl: 8.0 KiB stays in use");
    assert_contains(note, text);
    const char *table = process_run("bskctl weights")->out;
    snprintf(text, sizeof text, "  %d\n", getpid());
    assert_contains(table, "\nm/l3 (unloaded)  dense");
    assert_contains(table, text);
    const char *name;
    int pid;
    assert_unpacks(ask("weights"), "{s[{sn ss s[{si}!]}!]}", "weights", "name", "former_name",
                   &name, "mapped_by", "pid", &pid);
    assert_string_equal(name, "m/l3");
    assert_int_equal(pid, getpid());
    assert_contains(process_run("bskctl status")->out, "8.0 KiB  320.0 KiB\n");
    assert_contains(process_run("bskctl metrics")->out, "\"} 327680\n");

    assert_ok(bsk_weight_close(client, weight));
    assert_eventually(device_status("allocated_bytes") == 0);
    assert_null(strstr(process_run("bskctl status")->out, "UNLOADED"));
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

TEST(bench_runs_the_usual_suites) {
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

TEST(bench_times_every_format_on_the_layers) {
    const json_t *tables = json_object_get(ask("bench layers --repeats 1 --small"), "suites");
    const json_t *layers = json_object_get(tables, "layers");
    const json_t *steps = json_object_get(tables, "layers_step");
    const json_t *summaries = json_object_get(tables, "layers_summary");
    size_t i;
    const json_t *row;
    assert_true(json_array_size(summaries) >= 6 && json_array_size(steps) >= 3);
    assert_int_equal(json_array_size(layers), 4 * json_array_size(summaries));
    json_array_foreach (layers, i, row) {
        const json_t *few = json_object_get(row, "tokens_24");
        const json_t *many = json_object_get(row, "tokens_96");
        assert_true(json_number(few, "kernel_us") > 0 && json_number(many, "kernel_us") > 0);
        assert_int_equal(json_number(many, "speedup_over_cublas") > 0, backend_is_gpu());
        assert_int_equal(json_number(few, "time_over_bound") > 0, backend_is_gpu());
        assert_null(json_object_get(many, "time_over_bound"));
    }
    json_array_foreach (steps, i, row)
        assert_int_equal(json_number(row, "cublas_us") > 0, backend_is_gpu());
}

TEST(bench_times_every_format_on_a_layer_of_experts) {
    json_t *rows;
    size_t i;
    const json_t *row;
    assert_unpacks(ask("bench moe --repeats 1 --small"), "{s{so!}}", "suites", "moe", &rows);
    assert_int_equal(json_array_size(rows), 7 * 2);
    json_array_foreach (rows, i, row) {
        const json_t *one = json_object_get(row, "tokens_1");
        const json_t *many = json_object_get(row, "tokens_64");
        assert_true(json_number(one, "experts") == json_number(row, "top_k"));
        assert_true(json_number(many, "weight_bytes") > json_number(one, "weight_bytes"));
        assert_true(json_number(many, "tflops") > 0 && json_number(many, "error") > 0);
        assert_int_equal(json_number(many, "bandwidth_over_copy") > 0, backend_is_gpu());
    }
}

TEST(bench_times_scattered_non_zeros) {
    json_t *report = ask("bench scattered --repeats 1 --small");
    const json_t *rows = json_object_get(json_object_get(report, "suites"), "scattered");
    const json_t *half = json_array_get(rows, 0);
    assert_int_equal(json_array_size(rows), 6 * 4 + 2);
    assert_string_equal(json_string_value(json_object_get(half, "form")), "bitmap");
    assert_in_range(100 * json_number(half, "size_over_dense"), 56, 58);
    assert_int_equal(json_number(half, "speedup_over_cublas") > 0, backend_is_gpu());
    assert_int_equal(json_number(half, "speedup_over_cusparse") > 0, backend_is_gpu());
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
                                 "bench --format fp8",
                                 "bench layers --format f64",
                                 "bench layers --model llama3-8b --shape 128",
                                 "bench layers --format fp8-block",
                                 "bench moe --format int8",
                                 "bench moe --model llama3-8b",
                                 "bench moe --shape 128",
                                 "bench scattered --dtype fp8",
                                 "bench scattered --file a.mtx --density 0.1",
                                 "load a a.mtx --sparse --dense",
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
        WITH_DAEMON(layers_load_in_order_and_the_first_error_counts),
        cmocka_unit_test(a_load_needs_only_the_quota_for_one_layer_at_a_time),
        WITH_DAEMON(mapped_and_unloaded_weights_show_who_holds_them),
        WITH_DAEMON(a_long_list_comes_whole),
        WITH_DAEMON(clients),
    };
    const struct CMUnitTest on_one_daemon[] = {
        cmocka_unit_test(bench_counts_stored_blocks_only),
        cmocka_unit_test(a_sweep_covers_every_block_and_density),
        cmocka_unit_test(bench_runs_the_usual_suites),
        cmocka_unit_test(bench_times_every_format_on_the_layers),
        cmocka_unit_test(bench_times_every_format_on_a_layer_of_experts),
        cmocka_unit_test(bench_times_scattered_non_zeros),
        cmocka_unit_test(wrong_usage),
        cmocka_unit_test(examples),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return run_with_daemon(on_one_daemon, COUNT_OF(on_one_daemon), "",
                           &(struct memory_target){0}) ||
           failed;
}
