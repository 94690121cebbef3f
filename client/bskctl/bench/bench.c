#include "client/bskctl/bench/bench.h"

#include "base/clock.h"

#define REST_NS (200 * MILLISECOND)

/* One token against a weight of 256 MiB. Reading, unlike writing, leaves no dirty lines in L2. */
bool bench_prepare_l2_flush(struct bench *bench, struct error *error) {
    int64_t features = 16384 / bench_shrink(bench);
    int64_t depth = features / 2;
    const int64_t shapes[][2] = {{features, depth}, {1, depth}, {1, features}};
    struct guarded_tensor *operands = bench->l2_flush_operands;
    struct random random = {0};
    if (bench->on_cpu || operands->bytes)
        return true;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (!guarded_create(bench->target, BSK_BF16, 2, shapes[i], (struct placement){0},
                            &operands[i], error))
            return false;
        guarded_randomise(&operands[i], &random);
        if (!guarded_upload(&operands[i], error))
            return false;
    }
    bench->l2_flush = bsk_gemm_job((bsk_weight){0}, operands[1].shared, operands[2].shared);
    bench->l2_flush.w = operands[0].shared;
    return succeeded(bsk_run(bench->target.client, &bench->l2_flush.job), error);
}

void bench_free_l2_flush(struct bench *bench) {
    for (size_t i = 0; i < COUNT_OF(bench->l2_flush_operands); i++)
        guarded_destroy(&bench->l2_flush_operands[i]);
}

bool bench_query_device(struct bench *bench, struct error *error) {
    bench->info.size = sizeof bench->info;
    if (!succeeded(bsk_get_info(bench->target.client, &bench->info), error))
        return false;
    bench->target.memory = bench->info.memory;
    bench->on_cpu = bench->info.memory == BSK_MEMORY_HOST;
    bench->small = bench->on_cpu || bench->options->value[OPTION_SMALL];
    bench->rest_ns = bench->small ? 0 : REST_NS;
    return true;
}

bool bench_connect(const struct bench *bench, bsk_priority priority, uint32_t share,
                   struct memory_target *target, struct error *error) {
    bsk_connect_options options = {sizeof options,     bench->options->value[OPTION_SOCKET],
                                   bench->info.device, "bskctl",
                                   priority,           share};
    *target = bench->target;
    target->client = NULL;
    return succeeded(bsk_connect(&options, &target->client), error);
}
