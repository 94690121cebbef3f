#include "daemon/backend/self_test.h"

#include "base/memfd.h"
#include "kernels/common/scalar.h"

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
};

/* Small whole numbers, whose sums F16 holds exactly. */
static int element(int row, int col) {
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
        operands->x[i / DEPTH][i % DEPTH] = float_to_f16((float)element(i / DEPTH, i % DEPTH));
    memcpy(operands->w, operands->x, sizeof operands->w);
    const struct weight_source source = {
        BSK_DENSE,          1, FEATURES, DEPTH, bsk_matrix(operands->w, BSK_F16, FEATURES, DEPTH),
        .format = {BSK_F16}};
    bool ok = trial->device->backend->import_host(trial->device, memfd, sizeof *operands,
                                                  &trial->shared, error) &&
              weight_pack(&source, &trial->sink, &trial->packed, error);
    trial->packed.data = trial->weight.data;
    return ok;
}

static bool run(const struct trial *trial, const struct variant *variant, struct error *error) {
    char *shared = trial->shared.data;
    struct job job = {variant->kind == VARIANT_CUBLAS ? JOB_DENSE : JOB_PACKED,
                      .gemm = {1,
                               DEPTH,
                               {shared + offsetof(struct operands, x), BSK_F16, 0, DEPTH, 1},
                               .w = dense_matrix(&trial->packed),
                               &trial->packed,
                               variant,
                               {TOKENS,
                                FEATURES,
                                {shared + offsetof(struct operands, y), BSK_F16, 0, FEATURES, 1},
                                .alpha = 1}}};
    job.parts = (job.kind == JOB_DENSE ? dense_parts : packed_parts)(&job.gemm);
    const struct launch launch = {0, {&job}, 1, {0, job.parts}};
    struct landing landing = {0};
    enum launch_state state = LAUNCH_RUNNING;
    memset(trial->operands->y, 0xFF, sizeof trial->operands->y);
    if (!trial->device->backend->launch(trial->device, &launch, error))
        return false;
    while (state == LAUNCH_RUNNING)
        state = trial->device->backend->poll(trial->device, &launch, &landing);
    *error = landing.error;
    return state == LAUNCH_SUCCEEDED;
}

static bool check(const struct operands *operands, struct error *error) {
    for (int i = 0; i < TOKENS * FEATURES; i++) {
        float got = f16_to_float(operands->y[i / FEATURES][i % FEATURES]);
        int sum = 0;
        for (int k = 0; k < DEPTH; k++)
            sum += element(i / FEATURES, k) * element(i % FEATURES, k);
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
    struct trial trial = {device, (struct operands *)memory, .sink = {reserve, upload}};
    bool ok = prepare(&trial, memfd, error);
    size_t count = ok ? variant_list(&trial.packed, device->card, variants) : 0;
    for (size_t i = 0; ok && i < count; i++)
        ok = (run(&trial, variants[i], error) && check(trial.operands, error)) ||
             fail_within(error, "kernel %s", variants[i]->name);
    if (trial.shared.kind != MEMORY_NONE)
        device->backend->release(device, &trial.shared);
    if (trial.weight.kind != MEMORY_NONE)
        device->backend->release(device, &trial.weight);
    munmap(memory, sizeof(struct operands));
    close(memfd);
    return ok;
}
