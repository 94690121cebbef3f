#include "kernels/ops/sample/sample.h"

#include <stdlib.h>

static int descending(const void *left, const void *right) {
    float a = *(const float *)left;
    float b = *(const float *)right;
    return (a < b) - (a > b);
}

/* The least logit that top-k and then top-p keep. It sorts `logits`. */
static float least_kept(const struct sample *sample, float *logits) {
    qsort(logits, (size_t)sample->rows.width, sizeof *logits, descending);
    float least = logits[sample->top_k - 1];
    if (sample->top_p == 1)
        return least;
    double mass = 0;
    for (int32_t i = 0; i < sample->rows.width && logits[i] >= least; i++)
        mass += exp(((double)logits[i] - logits[0]) / sample->temperature);
    double wanted = sample->top_p * mass;
    for (int32_t i = 0; i < sample->top_k; i++) {
        wanted -= exp(((double)logits[i] - logits[0]) / sample->temperature);
        if (wanted <= 0)
            return logits[i];
    }
    return least;
}

/* `spare` has room for the logits. */
static int32_t draw(const struct sample *sample, const float *logits, float *spare,
                    int32_t greatest, uint64_t stream) {
    float least = -INFINITY;
    if (sample->top_k < sample->rows.width || sample->top_p < 1)
        least =
            least_kept(sample, memcpy(spare, logits, (size_t)sample->rows.width * sizeof *spare));
    int32_t chosen = greatest;
    float best = -INFINITY;
    for (int32_t id = 0; id < sample->rows.width; id++) {
        if (logits[id] < least)
            continue;
        float score =
            (logits[id] - logits[greatest]) / sample->temperature + sample_noise(stream, id);
        chosen = score > best ? id : chosen;
        best = fmaxf(score, best);
    }
    return chosen;
}

/* Gives the first of the greatest, or of the NaNs. */
static int32_t load_logits(const struct rowwise *rows, int32_t token, float *logits) {
    int32_t greatest = 0;
    for (int32_t id = 0; id < rows->width; id++) {
        logits[id] = rowwise_get(&rows->x, token, id);
        if (!isnan(logits[greatest]) && !(logits[id] <= logits[greatest]))
            greatest = id;
    }
    return greatest;
}

/* `room` holds two rows of logits. */
static void sample_token(const struct sample *sample, int32_t token, float *room,
                         struct kernel_status *status) {
    uint32_t count = sample_count(sample, token);
    int32_t id = load_logits(&sample->rows, token, room);
    float greatest = room[id];
    if (isfinite(greatest) && sample->temperature > 0)
        id = draw(sample, room, room + sample->rows.width, id,
                  sample_stream(sample->seed, token, count));
    sample_finish(sample, token, id, greatest, count, status);
}

void sample_cpu(const struct launch *launch, struct kernel_status *statuses) {
    for (int job = 0; job < launch->count; job++) {
        const struct sample *sample = job_parameters(launch->jobs[job]);
        struct range tokens = tokens_of_parts(launch->jobs[job], launch->parts);
        float *room = calloc(2 * (size_t)sample->rows.width, sizeof *room);
        if (!room)
            statuses[job].fault.kind = FAULT_NO_MEMORY;
        for (int32_t token = (int32_t)tokens.begin; room && token < tokens.end; token++)
            sample_token(sample, token, room, &statuses[job]);
        free(room);
    }
}
