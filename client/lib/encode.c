#include "client/lib/encode.h"

#include "base/tensor.h"
#include "client/lib/memory.h"

struct encoder {
    bsk_client *client;
    struct arena *arena;
    struct error *error;
};

bool encode_tensor(struct arena *arena, const char *name, const bsk_tensor *tensor,
                   Wire__Tensor **message, uint64_t *bytes, struct error *error) {
    if (!tensor->rank)
        return fail(error, BSK_INVALID, "%s is missing", name);
    if (!tensor_measure(tensor, bytes, error))
        return fail_within(error, "%s", name);
    if (*bytes && !tensor->data)
        return fail(error, BSK_INVALID, "%s has elements, but its data is NULL", name);
    struct {
        Wire__Tensor message;
        bsk_tensor tensor;
    } *copy = arena_alloc(arena, sizeof *copy);
    if (!copy)
        return fail_no_memory(error);
    copy->tensor = *tensor;
    copy->message = (Wire__Tensor){MESSAGE(tensor),
                                   .dtype = (Wire__Dtype)tensor->dtype,
                                   .n_shape = (size_t)tensor->rank,
                                   .shape = copy->tensor.shape,
                                   .n_stride = (size_t)tensor->rank,
                                   .stride = copy->tensor.stride};
    *message = &copy->message;
    return true;
}

static void *allocate(const struct encoder *encoder, size_t bytes) {
    void *memory = arena_alloc(encoder->arena, bytes);
    if (!memory)
        (void)fail_no_memory(encoder->error);
    return memory;
}

static bool operand(const struct encoder *encoder, const char *name, const bsk_tensor *tensor,
                    Wire__Tensor **message) {
    uint64_t bytes;
    return encode_tensor(encoder->arena, name, tensor, message, &bytes, encoder->error) &&
           (!bytes ||
            memory_locate(encoder->client, tensor->data, &(*message)->buffer, &(*message)->offset,
                          encoder->error) ||
            fail_within(encoder->error, "%s", name));
}

static bool optional_operand(const struct encoder *encoder, const char *name,
                             const bsk_tensor *tensor, Wire__Tensor **message) {
    return (!tensor->rank && !tensor->data) || operand(encoder, name, tensor, message);
}

static bool encode_gemm(const struct encoder *encoder, const bsk_job *given, Wire__Job *job) {
    bsk_gemm gemm;
    Wire__Gemm *message = allocate(encoder, sizeof *message);
    if (!message ||
        !api_struct_read(GROWABLE(bsk_gemm, flags), given, given->size, &gemm, encoder->error) ||
        !api_check_flags(gemm.flags, 0, encoder->error))
        return false;
    *message = (Wire__Gemm){MESSAGE(gemm),
                            .has_weight = gemm.weight.id != 0,
                            .weight = gemm.weight.id,
                            .has_alpha = true,
                            .alpha = gemm.alpha,
                            .has_beta = true,
                            .beta = gemm.beta,
                            .has_activation = true,
                            .activation = (Wire__Activation)gemm.activation};
    *job = (Wire__Job){MESSAGE(job), .op_case = WIRE__JOB__OP_GEMM, .gemm = message};
    return operand(encoder, "x", &gemm.x, &message->x) &&
           operand(encoder, "y", &gemm.y, &message->y) &&
           optional_operand(encoder, "w", &gemm.w, &message->w) &&
           optional_operand(encoder, "bias", &gemm.bias, &message->bias);
}

static bool encode_job(const struct encoder *encoder, const bsk_job *job, Wire__Job *message) {
    if (!REQUIRE(job, encoder->error))
        return false;
    switch (job->op) {
    case BSK_OP_GEMM: return encode_gemm(encoder, job, message);
    }
    return fail(encoder->error, BSK_UNSUPPORTED, "operation %d is unknown to this libbsk",
                (int)job->op);
}

bool encode_jobs(bsk_client *client, struct arena *arena, const bsk_job *const *jobs, size_t count,
                 Wire__Submit *submit, struct error *error) {
    if (count == 0 || count > client->info.max_jobs)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID,
                    "a submission has 1 to %u jobs, not %zu", client->info.max_jobs, count);
    struct encoder encoder = {client, arena, error};
    Wire__Job *messages = allocate(&encoder, count * sizeof *messages);
    submit->jobs = (Wire__Job **)allocate(&encoder, count * sizeof(Wire__Job *));
    submit->n_jobs = count;
    if (!messages || !submit->jobs || !REQUIRE(jobs, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        submit->jobs[i] = &messages[i];
        if (!encode_job(&encoder, jobs[i], &messages[i]))
            return fail_within(error, "job %zu", i);
    }
    return true;
}
