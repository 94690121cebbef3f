#include "daemon/self_test.h"

#include "base/memfd.h"
#include "kernels/ops/gemm/signature.h"
#include "kernels/ops/gemm/variant.h"
#include "kernels/ops/op_table.h"
#include "kernels/packing/pack.h"

#include <sys/mman.h>
#include <unistd.h>

enum { TOKENS = GEMM_FEW_TOKENS + 8, FEATURES = 16, DEPTH = 16 };

struct operands {
    uint16_t x[TOKENS][DEPTH], w[FEATURES][DEPTH], y[TOKENS][FEATURES];
};

struct trial {
    struct backend_device *device;
    struct operands *operands; /* as this process addresses them */
    struct memory shared, weight;
    struct packed_weight packed;
    struct weight_sink sink;
    uint64_t uploaded;
    struct check_context context;
    struct tuning tuning;
};

/* Small whole numbers, whose sums F16 holds exactly. */
static int value_at(int row, int col) {
    return (row * 7 + col * col) % 11 - 5;
}

static bool reserve(struct weight_sink *sink, uint64_t bytes, struct error *error) {
    struct trial *trial = CONTAINER_OF(sink, struct trial, sink);
    return trial->device->backend->allocate(trial->device, bytes, &trial->weight, error);
}

static bool upload(struct weight_sink *sink, const void *bytes, size_t count, struct error *error) {
    struct trial *trial = CONTAINER_OF(sink, struct trial, sink);
    char *to = trial->weight.data + trial->uploaded;
    trial->uploaded += count;
    return trial->device->backend->upload(trial->device, to, bytes, count, error);
}

static bool prepare(struct trial *trial, int memfd, struct error *error) {
    struct operands *operands = trial->operands;
    for (int i = 0; i < TOKENS * DEPTH; i++)
        operands->x[i / DEPTH][i % DEPTH] = float_to_f16((float)value_at(i / DEPTH, i % DEPTH));
    memcpy(operands->w, operands->x, sizeof operands->w);
    const struct weight_source source = {
        BSK_DENSE,        1, FEATURES, DEPTH, bsk_matrix(operands->w, BSK_F16, FEATURES, DEPTH),
        .type = {BSK_F16}};
    bool ok = trial->device->backend->import_host(trial->device, memfd, sizeof *operands,
                                                  &trial->shared, error) &&
              weight_pack(&source, &trial->sink, &trial->packed, error);
    trial->packed.data = trial->weight.data;
    return ok;
}

static bool find_weight(struct check_context *context, bsk_weight handle,
                        struct bound_weight *weight, struct error *error) {
    struct trial *trial = CONTAINER_OF(context, struct trial, context);
    (void)error;
    *weight = (struct bound_weight){&trial->packed, &trial->tuning, handle.id};
    return true;
}

static bool run(struct trial *trial, const struct variant *variant, struct error *error) {
    struct operands *on_device = (struct operands *)trial->shared.data;
    bsk_gemm gemm = bsk_gemm_job((bsk_weight){1}, bsk_matrix(on_device->x, BSK_F16, TOKENS, DEPTH),
                                 bsk_matrix(on_device->y, BSK_F16, TOKENS, FEATURES));
    struct job job;
    trial->tuning.by_class[0] = variant;
    if (!job_check(&gemm_signature, &gemm.job, &trial->context, &job, error))
        return false;
    const struct device_launch launch = {whole_launch(&job), 1};
    struct launch_result result = {0};
    enum launch_state state = LAUNCH_RUNNING;
    memset(trial->operands->y, 0xFF, sizeof trial->operands->y);
    if (!trial->device->backend->launch(trial->device, &launch, error))
        return false;
    while (state == LAUNCH_RUNNING)
        state = trial->device->backend->poll(trial->device, &launch, &result);
    *error = result.error;
    return state == LAUNCH_SUCCEEDED;
}

static bool check(const struct operands *operands, struct error *error) {
    for (int i = 0; i < TOKENS * FEATURES; i++) {
        float got = f16_to_float(operands->y[i / FEATURES][i % FEATURES]);
        int sum = 0;
        for (int k = 0; k < DEPTH; k++)
            sum += value_at(i / FEATURES, k) * value_at(i % FEATURES, k);
        if (got != (float)sum)
            return fail(error, BSK_DEVICE_LOST, "a sum is %g, not %d", got, sum);
    }
    return true;
}

bool self_test(struct backend_device *device, struct error *error) {
    const struct variant *variants[VARIANT_MOST];
    int memfd;
    char *memory;
    if (!memfd_allocate(sizeof(struct operands), &memfd, &memory, error))
        return false;
    struct trial trial = {device, (struct operands *)memory, .sink = {reserve, upload},
                          .context = {device->card, find_weight}};
    bool ok = prepare(&trial, memfd, error);
    size_t count = ok ? variant_list(&trial.packed, device->card, variants) : 0;
    for (size_t i = 0; ok && i < count; i++)
        ok = (run(&trial, variants[i], error) && check(trial.operands, error)) ||
             fail_within(error, "kernel %s", variants[i]->name);
    struct error ignored;
    if (trial.shared.kind != MEMORY_NONE)
        device->backend->release(device, &trial.shared, &ignored);
    if (trial.weight.kind != MEMORY_NONE)
        device->backend->release(device, &trial.weight, &ignored);
    munmap(memory, sizeof(struct operands));
    close(memfd);
    return ok;
}
