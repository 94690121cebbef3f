#include "tests/support/packing_device.h"

#include "tests/support/check.h"

#include <inttypes.h>
#include <stdio.h>

enum { ALIGNMENT = 1024, GUARD_BYTES = 1024, JUNK = 0xA5 };

struct trial {
    struct pack_device calls;
    const struct test_device *device;
    char name[96];
};

/* Device memory that starts as junk, with more of that on both sides. */
struct guarded {
    void *allocation;
    char *data;
    size_t bytes;
};

static struct guarded guarded_create(struct trial *trial, size_t bytes) {
    size_t all = bytes + 2 * GUARD_BYTES;
    char *allocation = trial->device->allocate(all + ALIGNMENT);
    char *start = allocation + -(uintptr_t)allocation % ALIGNMENT;
    char *junk = malloc(all);
    assert_non_null(junk);
    assert_works(trial->calls.upload(&trial->calls, start, memset(junk, JUNK, all), all, &error));
    free(junk);
    return (struct guarded){allocation, start + GUARD_BYTES, bytes};
}

static void guarded_release(struct trial *trial, struct guarded memory) {
    const char *guards[] = {memory.data - GUARD_BYTES, memory.data + memory.bytes};
    for (size_t i = 0; i < COUNT_OF(guards); i++) {
        uint8_t guard[GUARD_BYTES];
        assert_works(trial->calls.download(&trial->calls, guard, guards[i], sizeof guard, &error));
        for (size_t at = 0; at < sizeof guard; at++)
            if (guard[at] != JUNK)
                fail_test("%s: byte %zu of guard %zu was overwritten", trial->name, at, i);
    }
    trial->device->release(memory.allocation);
}

static struct guarded move_to_device(struct trial *trial, bsk_tensor *tensor) {
    uint64_t bytes = 0;
    if (tensor->rank)
        assert_works(tensor_measure(tensor, &bytes, &error));
    struct guarded copy = guarded_create(trial, bytes);
    if (bytes)
        assert_works(trial->calls.upload(&trial->calls, copy.data, tensor->data, bytes, &error));
    tensor->data = copy.data;
    return copy;
}

/* The ranges grow, and go from the last part to the first. */
static bool run_in_ranges(struct pack_device *calls, const struct job *job, struct error *error) {
    const struct trial *trial = CONTAINER_OF(calls, struct trial, calls);
    assert_true(job->cost.bytes > 0 && job->cost.wave > 0);
    for (int64_t end = job->parts, count = 1; end > 0; end -= count, count = 2 * count + 1)
        if (!trial->device->launch(&(struct launch){{job}, 1, {max64(end - count, 0), end}}, error))
            return false;
    return true;
}

static void compare_bytes(struct trial *trial, const struct packed_weight *host) {
    uint8_t *bytes = malloc(host->bytes + 1);
    assert_non_null(bytes);
    assert_works(
        trial->calls.download(&trial->calls, bytes, trial->calls.weight, host->bytes, &error));
    for (uint64_t i = 0; i < host->bytes; i++)
        if (bytes[i] != (uint8_t)host->data[i])
            fail_test("%s: byte %" PRIu64 " of %" PRIu64 " is %02x, but the host's is %02x",
                      trial->name, i, host->bytes, bytes[i], (uint8_t)host->data[i]);
    free(bytes);
}

static void compare(struct trial *trial, const struct weight_source *source,
                    const struct packing_result *host) {
    struct pack_plan plan;
    assert_works(pack_plan_create(source, &plan, &error));
    if (plan.packed.form.scattered) {
        assert_fails(pack_on_device(&plan, &trial->calls, &error), BSK_UNSUPPORTED,
                     "only the host");
        pack_plan_free(&plan);
        return;
    }
    struct guarded weight = guarded_create(trial, plan.packed.bytes);
    struct guarded workspace =
        guarded_create(trial, pack_workspace_bytes(&plan, trial->calls.values_are_on_device));
    trial->calls.weight = weight.data;
    trial->calls.workspace = workspace.data;
    struct error refusal = {0};
    bool ok = pack_on_device(&plan, &trial->calls, &refusal);
    if (refusal.code != host->error.code || strcmp(refusal.text, host->error.text) != 0)
        fail_test("%s: the error is \"%s\", but the host's is \"%s\"", trial->name, refusal.text,
                  host->error.text);
    assert_int_equal(ok, !refusal.code);
    if (ok)
        compare_bytes(trial, &host->packed);
    guarded_release(trial, workspace);
    guarded_release(trial, weight);
    pack_plan_free(&plan);
}

void assert_packs_as_host(const struct test_device *device, const struct packing_case *wanted,
                          uint64_t seed) {
    struct weight_source source = source_create(wanted, seed);
    struct packing_result host = packed_by_host(&source);
    struct trial trial = {device->calls, device};
    trial.calls.run = run_in_ranges;
    snprintf(trial.name, sizeof trial.name, "%s, seed %" PRIu64, wanted->name, seed);
    compare(&trial, &source, &host);

    struct weight_source moved = source;
    struct guarded values = move_to_device(&trial, &moved.values);
    struct guarded scales =
        move_to_device(&trial, wanted->given == BSK_U8 ? &moved.block_scales : &(bsk_tensor){0});
    struct guarded zero_points = move_to_device(&trial, &moved.zero_points);
    trial.calls.values_are_on_device = true;
    if (!source.drops_zeros) /* which the host has to find */
        compare(&trial, &moved, &host);
    guarded_release(&trial, zero_points);
    guarded_release(&trial, scales);
    guarded_release(&trial, values);
    free(host.packed.data);
    source_free(&source);
}

void assert_cases_pack_as_host(const struct test_device *device) {
    for (uint64_t i = 0; packing_cases[i].name; i++)
        assert_packs_as_host(device, &packing_cases[i], i);
}

void assert_random_cases_pack_as_host(const struct test_device *device, uint64_t count) {
    for (uint64_t seed = 0; seed < count; seed++) {
        struct packing_case drawn = random_packing_case(seed);
        assert_packs_as_host(device, &drawn, seed);
    }
}
