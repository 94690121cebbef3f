// Launches attention's two kernels, for each chunk of sequences.
#include "kernels/ops/gqa_decode/attention.cuh"

namespace {

#define SHAPES(Type, Fp8)                                                                          \
    MERGED_KERNELS(Attention<Type, Fp8, 64, 8>), MERGED_KERNELS(Attention<Type, Fp8, 128, 8>),     \
        MERGED_KERNELS(Attention<Type, Fp8, 256, 8>),                                              \
        MERGED_KERNELS(Attention<Type, Fp8, 128, 16>)

const kernel kernels[] = {MERGED_KERNELS(MergeSplits), SHAPES(BSK_F16, false),
                          SHAPES(BSK_F16, true), SHAPES(BSK_BF16, false), SHAPES(BSK_BF16, true)};

const kernel *attention_kernels(const gqa_decode &job) {
    const paged_cache &cache = job.cache;
    int types = 2 * (job.q.dtype == BSK_BF16) + (cache.k.pages.dtype == BSK_E4M3);
    int shape =
        gqa_tile_rows(&cache) > MMA_ROWS ? 3 : (cache.channels > 64) + (cache.channels > 128);
    return &kernels[2 * (1 + 4 * types + shape)];
}

// Its partial results have no place yet.
GqaWork work_for(const gqa_decode &job, int chunk, range kv_heads, kernel_status *status) {
    const paged_cache &cache = job.cache;
    gqa_split split = gqa_split_for(&job);
    int first = chunk * GQA_CHUNK_SEQUENCES;
    GqaResults results = {job.out,
                          job.sinks,
                          first,
                          static_cast<int>(kv_heads.begin),
                          static_cast<int>(kv_heads.end - kv_heads.begin),
                          cache.heads / cache.kv_heads,
                          gqa_rows(&cache),
                          cache.channels,
                          split.count};
    results.by_kv_heads = divisor_of(results.kv_heads);
    results.by_group = divisor_of(results.group);
    int units =
        static_cast<int>(min64(cache.batch - first, GQA_CHUNK_SEQUENCES)) * results.kv_heads;
    return {cache, job.q, results, split, units, job.window, job.scale * cache.k.scale * LOG2_E,
            status};
}

int64_t rows_to_merge(const GqaWork &work) {
    return work.split.count > 1 ? work.units * work.results.rows : 0;
}

// Scratch memory holds every job's sums, and then their softmaxes.
bool launch_chunk(const gpu_context *context, const launch *launch, int chunk, range kv_heads,
                  kernel_status *statuses, error *error) {
    const gqa_decode &first = *gqa_decode_of(launch, 0);
    GqaWork works[MERGED_JOBS];
    int64_t partials = 0;
    for (int i = 0; i < launch->count; i++) {
        works[i] = work_for(*gqa_decode_of(launch, i), chunk, kv_heads, &statuses[i]);
        partials += rows_to_merge(works[i]) * works[i].split.count;
    }
    size_t sums_bytes = partials * first.cache.channels * sizeof(float);
    char *scratch;
    if (!context->scratch(context, sums_bytes + partials * sizeof(gqa_softmax), &scratch, error))
        return false;

    MergedLaunch<Attention<BSK_F16, false, 64, MMA_ROWS>> attention;
    MergedLaunch<MergeSplits> merge;
    partials = 0;
    for (GqaWork *work = works; work < works + launch->count; work++) {
        work->results.sums = reinterpret_cast<float *>(scratch) + partials * first.cache.channels;
        work->results.softmaxes = reinterpret_cast<gqa_softmax *>(scratch + sums_bytes) + partials;
        partials += rows_to_merge(*work) * work->split.count;
        attention.add(*work, int64_t{work->units} * work->split.row_tiles * work->split.count);
        merge.add(work->results, rows_to_merge(*work));
    }
    return attention.launch(context, attention_kernels(first), error) &&
           merge.launch(context, kernels, error);
}

} // namespace

const kernel_set gqa_decode_kernels = {kernels, COUNT_OF(kernels), false};

bool gqa_decode_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                       error *error) {
    int64_t kv_heads = gqa_decode_of(launch, 0)->cache.kv_heads;
    bool ok = true;
    for (int64_t chunk = launch->parts.begin / kv_heads; ok && chunk * kv_heads < launch->parts.end;
         chunk++) {
        range own = {max64(launch->parts.begin - chunk * kv_heads, 0),
                     min64(launch->parts.end - chunk * kv_heads, kv_heads)};
        ok = launch_chunk(context, launch, static_cast<int>(chunk), own, statuses, error);
    }
    return ok;
}
