#include "client/bskctl/bench/bench.h"

#include "base/clock.h"

#define REST_NS (200 * MILLISECOND)

/* One token against a weight of 256 MiB. Reading, unlike writing, leaves no dirty lines in L2. */
bool bench_prepare_flush(struct bench *bench, struct error *error) {
    int64_t features = 16384 / bench_shrink(bench);
    int64_t depth = features / 2;
    const int64_t shapes[][2] = {{features, depth}, {1, depth}, {1, features}};
    struct mirror *ballast = bench->ballast;
    struct random random = {0};
    if (bench->on_cpu || ballast->bytes)
        return true;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (!mirror_create(bench->venue, BSK_BF16, 2, shapes[i], (struct placement){0}, &ballast[i],
                           error))
            return false;
        mirror_randomise(&ballast[i], &random);
        if (!mirror_upload(&ballast[i], error))
            return false;
    }
    bench->flush = bsk_gemm_job((bsk_weight){0}, ballast[1].shared, ballast[2].shared);
    bench->flush.w = ballast[0].shared;
    return succeeded(bsk_run(bench->venue.client, &bench->flush.job), error);
}

void bench_drop_flush(struct bench *bench) {
    for (size_t i = 0; i < COUNT_OF(bench->ballast); i++)
        mirror_destroy(&bench->ballast[i]);
}

bool bench_meet_device(struct bench *bench, struct error *error) {
    bench->info.size = sizeof bench->info;
    if (!succeeded(bsk_get_info(bench->venue.client, &bench->info), error))
        return false;
    bench->venue.memory = bench->info.memory;
    bench->on_cpu = bench->info.memory == BSK_MEMORY_HOST;
    bench->small = bench->on_cpu || bench->options->value[OPTION_SMALL];
    bench->rest_ns = bench->small ? 0 : REST_NS;
    return true;
}

bool bench_connect(const struct bench *bench, bsk_priority priority, uint32_t share,
                   struct venue *venue, struct error *error) {
    bsk_connect_options options = {sizeof options,     bench->options->value[OPTION_SOCKET],
                                   bench->info.device, "bskctl",
                                   priority,           share};
    *venue = bench->venue;
    return succeeded(bsk_connect(&options, &venue->client), error);
}
