#include "client/lib/encode.h"

#include "base/tensor.h"
#include "client/lib/region.h"

enum { MOST_MESSAGES_A_JOB = 4 };

struct encoder {
    bsk_client *client;
    struct arena *arena;
    struct error *error;
    Wire__Submit *submit;
    struct footprint *footprint;
    bool continues; /* the next message is not its job's first */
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

static bool locate(const struct encoder *encoder, const void *data, uint64_t bytes,
                   Wire__Tensor *message) {
    struct table *buffers = encoder->footprint ? &encoder->footprint->buffers : NULL;
    struct span span = {data, bytes};
    return region_locate(encoder->client, span, message, buffers, encoder->error) ||
           (buffers && region_adopt(encoder->client, span, encoder->error) &&
            region_locate(encoder->client, span, message, buffers, encoder->error));
}

static bool operand(const struct encoder *encoder, const char *name, const bsk_tensor *tensor,
                    Wire__Tensor **message) {
    uint64_t bytes;
    return encode_tensor(encoder->arena, name, tensor, message, &bytes, encoder->error) &&
           (!bytes || locate(encoder, tensor->data, bytes, *message) ||
            fail_within(encoder->error, "%s", name));
}

static bool optional_operand(const struct encoder *encoder, const char *name,
                             const bsk_tensor *tensor, Wire__Tensor **message) {
    return is_absent(tensor) || operand(encoder, name, tensor, message);
}

/* Appends a job whose operation's message has `bytes`, and returns that message to be filled in. */
static void *add_job(struct encoder *encoder, Wire__Job__OpCase op, size_t bytes) {
    Wire__Submit *submit = encoder->submit;
    Wire__Job *job = allocate(encoder, sizeof *job);
    void *message = allocate(encoder, bytes);
    if (!job || !message)
        return NULL;
    /* The operations' pointers share their place, so one of them serves for all. */
    *job = (Wire__Job){MESSAGE(job), .has_continues = encoder->continues, .continues = true,
                       .op_case = op, .gemm = message};
    submit->jobs[submit->n_jobs++] = job;
    encoder->continues = true;
    return message;
}

static bool read_job(const struct encoder *encoder, const bsk_job *given, bsk_op op,
                     struct growable type, void *job) {
    return (given && given->op == op)
               ? api_struct_read(type, given, given->size, job, encoder->error)
               : fail(encoder->error, BSK_INVALID, "a %s was expected", type.name);
}

static bool read_gemm(const struct encoder *encoder, const bsk_job *given, bsk_gemm *gemm) {
    return read_job(encoder, given, BSK_OP_GEMM, GROWABLE(bsk_gemm, flags), gemm) &&
           api_check_flags(gemm->flags, BSK_GEMM_STARTS_STEP, encoder->error);
}

static bool encode_gemm(struct encoder *encoder, const bsk_job *given) {
    bsk_gemm gemm;
    Wire__Gemm *message = add_job(encoder, WIRE__JOB__OP_GEMM, sizeof *message);
    if (!message || !read_gemm(encoder, given, &gemm) ||
        (encoder->footprint &&
         !table_add_key(&encoder->footprint->weights, gemm.weight.id, encoder->error)))
        return false;
    *message = (Wire__Gemm){MESSAGE(gemm),
                            .has_weight = gemm.weight.id != 0,
                            .weight = gemm.weight.id,
                            .has_alpha = true,
                            .alpha = gemm.alpha,
                            .has_beta = true,
                            .beta = gemm.beta,
                            .has_activation = true,
                            .activation = (Wire__Activation)gemm.activation,
                            .has_starts_step = (gemm.flags & BSK_GEMM_STARTS_STEP) != 0,
                            .starts_step = true};
    return operand(encoder, "x", &gemm.x, &message->x) &&
           operand(encoder, "y", &gemm.y, &message->y) &&
           optional_operand(encoder, "w", &gemm.w, &message->w) &&
           optional_operand(encoder, "bias", &gemm.bias, &message->bias) &&
           optional_operand(encoder, "x_scales", &gemm.x_scales, &message->x_scales);
}

static bool encode_gated_gemm(struct encoder *encoder, const bsk_job *given) {
    bsk_gated_gemm gated;
    if (!read_job(encoder, given, BSK_OP_GATED_GEMM, GROWABLE(bsk_gated_gemm, flags), &gated) ||
        !api_check_flags(gated.flags, 0, encoder->error) ||
        !encode_gemm(encoder, (const bsk_job *)gated.gemm))
        return false;
    Wire__Tensor *sums = encoder->submit->jobs[encoder->submit->n_jobs - 1]->gemm->y;
    Wire__Gate *message = add_job(encoder, WIRE__JOB__OP_GATE, sizeof *message);
    if (!message)
        return false;
    *message = (Wire__Gate){MESSAGE(gate), sums, .activation = (Wire__Activation)gated.activation};
    return operand(encoder, "y", &gated.y, &message->y);
}

static bool encode_rms_norm(struct encoder *encoder, const bsk_job *given) {
    bsk_rms_norm norm;
    Wire__RmsNorm *message = add_job(encoder, WIRE__JOB__OP_RMS_NORM, sizeof *message);
    if (!message ||
        !read_job(encoder, given, BSK_OP_RMS_NORM, GROWABLE(bsk_rms_norm, flags), &norm) ||
        !api_check_flags(norm.flags, 0, encoder->error))
        return false;
    *message = (Wire__RmsNorm){MESSAGE(rms_norm), .epsilon = norm.epsilon};
    return operand(encoder, "x", &norm.x, &message->x) &&
           operand(encoder, "y", &norm.y, &message->y) &&
           optional_operand(encoder, "gain", &norm.gain, &message->gain);
}

static bool encode_quantise(struct encoder *encoder, const bsk_job *given) {
    bsk_quantise quantise;
    Wire__Quantise *message = add_job(encoder, WIRE__JOB__OP_QUANTISE, sizeof *message);
    if (!message ||
        !read_job(encoder, given, BSK_OP_QUANTISE, GROWABLE(bsk_quantise, flags), &quantise) ||
        !api_check_flags(quantise.flags, BSK_QUANTISE_GIVEN_SCALES, encoder->error))
        return false;
    *message = (Wire__Quantise){
        MESSAGE(quantise), .has_given_scales = (quantise.flags & BSK_QUANTISE_GIVEN_SCALES) != 0,
        .given_scales = true};
    return operand(encoder, "x", &quantise.x, &message->x) &&
           operand(encoder, "q", &quantise.q, &message->q) &&
           operand(encoder, "scales", &quantise.scales, &message->scales);
}

static bool encode_append(struct encoder *encoder, const bsk_job *given) {
    bsk_mla_append append;
    Wire__MlaAppend *message = add_job(encoder, WIRE__JOB__OP_MLA_APPEND, sizeof *message);
    if (!message ||
        !read_job(encoder, given, BSK_OP_MLA_APPEND, GROWABLE(bsk_mla_append, cache_rope), &append))
        return false;
    *message = (Wire__MlaAppend){MESSAGE(mla_append)};
    return operand(encoder, "kv", &append.kv, &message->kv) &&
           optional_operand(encoder, "kv_rope", &append.kv_rope, &message->kv_rope) &&
           operand(encoder, "slots", &append.slots, &message->slots) &&
           operand(encoder, "cache", &append.cache, &message->cache) &&
           optional_operand(encoder, "cache_rope", &append.cache_rope, &message->cache_rope);
}

static bool read_decode(const struct encoder *encoder, const bsk_job *given,
                        bsk_mla_decode *decode) {
    return read_job(encoder, given, BSK_OP_MLA_DECODE, GROWABLE(bsk_mla_decode, flags), decode) &&
           api_check_flags(decode->flags, BSK_MLA_CAUSAL, encoder->error);
}

static bool encode_decode(struct encoder *encoder, const bsk_job *given) {
    bsk_mla_decode decode;
    Wire__MlaDecode *message = add_job(encoder, WIRE__JOB__OP_MLA_DECODE, sizeof *message);
    if (!message || !read_decode(encoder, given, &decode))
        return false;
    *message = (Wire__MlaDecode){MESSAGE(mla_decode), .scale = decode.scale,
                                 .causal = (decode.flags & BSK_MLA_CAUSAL) != 0};
    return operand(encoder, "q", &decode.q, &message->q) &&
           optional_operand(encoder, "q_rope", &decode.q_rope, &message->q_rope) &&
           operand(encoder, "cache", &decode.cache, &message->cache) &&
           optional_operand(encoder, "cache_rope", &decode.cache_rope, &message->cache_rope) &&
           operand(encoder, "page_table", &decode.page_table, &message->page_table) &&
           operand(encoder, "lengths", &decode.lengths, &message->lengths) &&
           operand(encoder, "out", &decode.out, &message->out) &&
           optional_operand(encoder, "lse", &decode.lse, &message->lse);
}

/* Views [batch, tokens, heads, width] as a matrix for each head. */
static bool by_head(const char *name, bsk_tensor tensor, bsk_tensor *matrices,
                    struct error *error) {
    const int64_t *shape = tensor.shape;
    const int64_t *stride = tensor.stride;
    uint64_t bytes;
    if (!tensor_measure(&tensor, &bytes, error))
        return fail_within(error, "%s", name);
    if (tensor.rank != 4 || (shape[0] > 1 && shape[1] > 1 && stride[0] != shape[1] * stride[1]))
        return fail(error, BSK_INVALID,
                    "%s must be [batch, tokens, heads, width], with all its tokens evenly spaced",
                    name);
    *matrices = (bsk_tensor){tensor.data,
                             tensor.dtype,
                             3,
                             {shape[2], shape[0] * shape[1], shape[3]},
                             {stride[2], shape[1] > 1 ? stride[1] : stride[0], stride[3]}};
    return true;
}

static bool encode_step(struct encoder *encoder, const bsk_job *given) {
    struct error *error = encoder->error;
    bsk_mla_step step;
    bsk_mla_decode decode;
    if (!read_job(encoder, given, BSK_OP_MLA_STEP, GROWABLE(bsk_mla_step, y), &step) ||
        !read_decode(encoder, (const bsk_job *)step.decode, &decode))
        return false;
    if (!decode.q_rope.rank)
        return fail(error, BSK_INVALID,
                    "a step's decode needs q_rope: W_UK gives only the latent channels");
    bsk_gemm absorb = bsk_gemm_job(step.w_uk, step.q, decode.q);
    bsk_gemm project = bsk_gemm_job(step.w_uv, decode.out, step.y);
    return by_head("q", step.q, &absorb.x, error) &&
           by_head("the decode's q", decode.q, &absorb.y, error) &&
           by_head("the decode's out", decode.out, &project.x, error) &&
           by_head("y", step.y, &project.y, error) &&
           (!step.append || encode_append(encoder, &step.append->job)) &&
           encode_gemm(encoder, &absorb.job) && encode_decode(encoder, &step.decode->job) &&
           encode_gemm(encoder, &project.job);
}

static bool encode_job(struct encoder *encoder, const bsk_job *job) {
    if (!REQUIRE(job, encoder->error))
        return false;
    encoder->continues = false;
    switch (job->op) {
    case BSK_OP_GEMM: return encode_gemm(encoder, job);
    case BSK_OP_MLA_APPEND: return encode_append(encoder, job);
    case BSK_OP_MLA_DECODE: return encode_decode(encoder, job);
    case BSK_OP_MLA_STEP: return encode_step(encoder, job);
    case BSK_OP_QUANTISE: return encode_quantise(encoder, job);
    case BSK_OP_RMS_NORM: return encode_rms_norm(encoder, job);
    case BSK_OP_GATED_GEMM: return encode_gated_gemm(encoder, job);
    }
    return fail(encoder->error, BSK_UNSUPPORTED, "operation %d is unknown to this libbsk",
                (int)job->op);
}

bool encode_jobs(bsk_client *client, struct arena *arena, const bsk_job *const *jobs, size_t count,
                 Wire__Submit *submit, struct footprint *footprint, struct error *error) {
    if (count == 0 || count > client->info.max_jobs)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID,
                    "a submission has 1 to %u jobs, not %zu", client->info.max_jobs, count);
    struct encoder encoder = {client, arena, error, submit, footprint};
    submit->jobs =
        (Wire__Job **)allocate(&encoder, count * MOST_MESSAGES_A_JOB * sizeof(Wire__Job *));
    if (!submit->jobs || !REQUIRE(jobs, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!encode_job(&encoder, jobs[i]))
            return fail_within(error, "job %zu", i);
    return true;
}
