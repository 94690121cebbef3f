#include "tests/fuzz/samples.h"

#include "base/macros.h"
#include "proto/released.h"

enum { BUFFER = 2, DENSE_WEIGHT = 4, BSR_WEIGHT = 6, PLAN = 7, FP8_WEIGHT = 9, MODEL = 14 };

#define LIST(...) ((int64_t[]){__VA_ARGS__})
#define TENSOR(buffer, offset, dtype, shape, stride)                                               \
    (&(Wire__Tensor){MESSAGE(tensor), buffer, offset, WIRE__DTYPE__##dtype, COUNT_OF(shape),       \
                     shape, COUNT_OF(stride), stride})
#define JOB(CASE, field, ...)                                                                      \
    (&(Wire__Job){MESSAGE(job), .op_case = WIRE__JOB__OP_##CASE, .field = (__VA_ARGS__)})
#define SUBMIT_OF(job) (&(Wire__Submit){MESSAGE(submit), 1, &(job)})
#define ID(number) (&(Wire__Id){MESSAGE(id), number})
#define EMPTY (&(Wire__Empty){MESSAGE(empty)})

/* Each output ends with the buffer, so that the least mistake in a check shows. */
#define X TENSOR(BUFFER, 64, F16, LIST(2, 3, 16), LIST(48, 16, 1))
#define Y TENSOR(BUFFER, SAMPLE_MEMORY_BYTES - 384, F32, LIST(2, 3, 16), LIST(48, 16, 1))
#define BY_WEIGHT(handle)                                                                          \
    JOB(GEMM, gemm, &(Wire__Gemm){MESSAGE(gemm), true, handle, .x = X, .y = Y})
#define CACHE(dtype, width, bytes)                                                                 \
    TENSOR(BUFFER, SAMPLE_MEMORY_BYTES - 32 * (bytes), dtype, LIST(2, 16, width),                  \
           LIST(INT64_C(16) * (width), width, 1))

static void use_all(Wire__Request *requests, size_t count, void (*use)(const Wire__Request *)) {
    for (size_t i = 0; i < count; i++) {
        requests[i].id = 1;
        use(&requests[i]);
    }
}

void samples_of_setup(void (*use)(const Wire__Request *request)) {
    Wire__Hello hello = {MESSAGE(hello), .protocol = PROTOCOL_VERSION};
    Wire__AddBuffer buffer = {MESSAGE(add_buffer), SAMPLE_MEMORY_BYTES,
                              WIRE__ADD_BUFFER__SOURCE_MEMFD, .memfd = EMPTY};
    Wire__CreateWeight dense = {MESSAGE(create_weight), WIRE__STRUCTURE__DENSE,
                                TENSOR(0, 64, F16, LIST(16, 16), LIST(16, 1))};
    Wire__Blocks blocks = {MESSAGE(blocks),
                           1,
                           16,
                           16,
                           TENSOR(0, 0, I32, LIST(3), LIST(1)),
                           TENSOR(0, 12, I32, LIST(2), LIST(1))};
    Wire__CreateWeight bsr = {MESSAGE(create_weight),
                              WIRE__STRUCTURE__BSR,
                              TENSOR(0, 64, F16, LIST(2, 8, 8), LIST(64, 8, 1)),
                              &blocks,
                              true,
                              protocol_bytes("w"),
                              .has_stays_sparse = true,
                              true};
    Wire__CreateWeight fp8 = {MESSAGE(create_weight), WIRE__STRUCTURE__DENSE,
                              TENSOR(0, 64, E4M3, LIST(16, 16), LIST(16, 1)),
                              .scales = TENSOR(0, 0, F32, LIST(16), LIST(1)),
                              .block_scales = TENSOR(0, 0, F32, LIST(1, 1), LIST(1, 1))};
    Wire__CreateWeight nvfp4 = {MESSAGE(create_weight),
                                WIRE__STRUCTURE__DENSE,
                                TENSOR(0, 64, U8, LIST(16, 8), LIST(8, 1)),
                                .has_dtype = true,
                                WIRE__DTYPE__NVFP4,
                                .block_scales = TENSOR(0, 0, U8, LIST(16, 1), LIST(1, 1))};
    Wire__CreateWeight pruned = {MESSAGE(create_weight),
                                 WIRE__STRUCTURE__BSR,
                                 bsr.values,
                                 &blocks,
                                 .has_prune = true,
                                 true,
                                 true,
                                 WIRE__DTYPE__I8};
    Wire__CreateModel model = {MESSAGE(create_model), protocol_bytes("m"), true};
    Wire__AddToModel layer = {MESSAGE(add_to_model), MODEL, protocol_bytes("a"),
                              WIRE__ADD_TO_MODEL__CONTENT_WEIGHT, .weight = DENSE_WEIGHT};
    Wire__Job *job = BY_WEIGHT(BSR_WEIGHT);
    Wire__Request requests[] = {
        REQUEST(HELLO, hello, &hello),
        REQUEST(ADD_BUFFER, add_buffer, &buffer),
        REQUEST(CREATE_WEIGHT, create_weight, &dense),
        REQUEST(CREATE_WEIGHT, create_weight, &bsr),
        REQUEST(CREATE_PLAN, create_plan, SUBMIT_OF(job)),
        REQUEST(CREATE_WEIGHT, create_weight, &fp8),
        REQUEST(CREATE_WEIGHT, create_weight, &nvfp4),
        REQUEST(CREATE_WEIGHT, create_weight, &pruned),
        REQUEST(CREATE_MODEL, create_model, &model),
        REQUEST(ADD_TO_MODEL, add_to_model, &layer),
    };
    use_all(requests, COUNT_OF(requests), use);
}

/* Submits it as it is, and then as a call. */
static void use_job(Wire__Job *job, void (*use)(const Wire__Request *)) {
    struct released_call room;
    Wire__Job *call = JOB(CALL, call, (Wire__Call *)released_to_call(job, &room));
    Wire__Request requests[] = {REQUEST(SUBMIT, submit, SUBMIT_OF(job)),
                                REQUEST(SUBMIT, submit, SUBMIT_OF(call))};
    use_all(requests, COUNT_OF(requests), use);
}

static void samples_of_jobs(void (*use)(const Wire__Request *request)) {
    Wire__Gemm gemm = {
        MESSAGE(gemm),
        .w = X,
        .x = X,
        .y = TENSOR(BUFFER, SAMPLE_MEMORY_BYTES - 36, F16, LIST(2, 3, 3), LIST(9, 1, 3)),
        .bias = TENSOR(BUFFER, 0, BF16, LIST(3), LIST(1)),
        .has_alpha = true,
        .has_beta = true,
        .has_activation = true};
    Wire__Tensor *codes = TENSOR(BUFFER, 1024, E4M3, LIST(2, 3, 16), LIST(48, 16, 1));
    Wire__Tensor *scales =
        TENSOR(BUFFER, SAMPLE_MEMORY_BYTES - 24, F32, LIST(2, 3, 1), LIST(3, 1, 1));
    Wire__Quantise quantise = {MESSAGE(quantise), X, codes, scales, true};
    Wire__Gemm scaled = {MESSAGE(gemm), true, FP8_WEIGHT, .x = codes, .y = X, .x_scales = scales};
    Wire__Tensor *rows = TENSOR(BUFFER, 0, F16, LIST(3, 16), LIST(16, 1));
    Wire__RmsNorm norm = {MESSAGE(rms_norm), rows,
                          TENSOR(BUFFER, SAMPLE_MEMORY_BYTES - 96, BF16, LIST(3, 16), LIST(16, 1)),
                          TENSOR(BUFFER, 0, F32, LIST(16), LIST(1)), 1};
    Wire__Gate gate = {MESSAGE(gate), rows,
                       TENSOR(BUFFER, SAMPLE_MEMORY_BYTES - 48, F16, LIST(3, 8), LIST(8, 1)),
                       WIRE__ACTIVATION__SILU};
    Wire__Job *jobs[] = {BY_WEIGHT(DENSE_WEIGHT),
                         BY_WEIGHT(BSR_WEIGHT),
                         JOB(GEMM, gemm, &gemm),
                         JOB(GEMM, gemm, &scaled),
                         JOB(QUANTISE, quantise, &quantise),
                         JOB(RMS_NORM, rms_norm, &norm),
                         JOB(GATE, gate, &gate)};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        use_job(jobs[i], use);
}

static void samples_of_mla(void (*use)(const Wire__Request *request)) {
    Wire__MlaAppend append = {MESSAGE(mla_append),
                              .kv = TENSOR(BUFFER, 64, BF16, LIST(2, 576), LIST(576, 1)),
                              .slots = TENSOR(BUFFER, 0, I32, LIST(2), LIST(1))};
    Wire__MlaDecode decode = {
        MESSAGE(mla_decode),
        .q = TENSOR(BUFFER, 64, BF16, LIST(2, 1, 2, 576), LIST(1152, 1152, 576, 1)),
        .page_table = TENSOR(BUFFER, 12, I32, LIST(2, 1), LIST(1, 1)),
        .lengths = TENSOR(BUFFER, 4, I32, LIST(2), LIST(1)),
        .out = TENSOR(BUFFER, 8192, BF16, LIST(2, 1, 2, 512), LIST(1024, 1024, 512, 1)),
        .lse = TENSOR(BUFFER, 16384, F32, LIST(2, 2, 1), LIST(2, 1, 1)),
        .scale = 1};
    Wire__Tensor *caches[] = {CACHE(BF16, 576, 1152), CACHE(U8, 656, 656), CACHE(U8, 352, 352)};
    Wire__Job *appending = JOB(MLA_APPEND, mla_append, &append);
    Wire__Job *decoding = JOB(MLA_DECODE, mla_decode, &decode);
    for (size_t i = 0; i < COUNT_OF(caches); i++) {
        append.cache = decode.cache = caches[i];
        use_job(appending, use);
        use_job(decoding, use);
    }

    /* With the channels for RoPE apart. */
    append.kv->shape[1] = decode.q->shape[3] = 512;
    append.kv_rope = TENSOR(BUFFER, 1088, BF16, LIST(2, 64), LIST(576, 1));
    decode.q_rope = TENSOR(BUFFER, 1088, BF16, LIST(2, 1, 2, 64), LIST(1152, 1152, 576, 1));
    append.cache = decode.cache = TENSOR(BUFFER, 24576, BF16, LIST(2, 16, 512), LIST(8192, 512, 1));
    append.cache_rope = decode.cache_rope = CACHE(BF16, 64, 128);
    use_job(appending, use);
    use_job(decoding, use);
}

void samples_of_use(void (*use)(const Wire__Request *request)) {
    Wire__Vmm place = {MESSAGE(vmm), protocol_bytes("cpu"), 1, 1 << 20, 4096};
    Wire__AddBuffer vmm = {MESSAGE(add_buffer), 4096, WIRE__ADD_BUFFER__SOURCE_VMM, .vmm = &place};
    Wire__BindDoorbell bind = {MESSAGE(bind_doorbell), 3, .plan = PLAN,
                               .target_case = WIRE__BIND_DOORBELL__TARGET_PLAN};
    Wire__LastRun *last = &(Wire__LastRun){MESSAGE(last_run), 3, 0};
    Wire__DestroyPlan destroy = {MESSAGE(destroy_plan), PLAN, 1, &last};
    ProtobufCBinaryData choices[6] = {protocol_bytes("split")};
    Wire__SetTuning tuning = {
        MESSAGE(set_tuning), BSR_WEIGHT, COUNT_OF(choices), choices, true, true};
    Wire__Name name = {MESSAGE(name), protocol_bytes("w")};
    Wire__Name model = {MESSAGE(name), protocol_bytes("m")};
    Wire__Layer layer = {MESSAGE(layer), MODEL, protocol_bytes("a")};
    Wire__PublishWeight publish = {MESSAGE(publish_weight), FP8_WEIGHT, protocol_bytes("v"), true};
    Wire__Request requests[] = {
        REQUEST(ADD_BUFFER, add_buffer, &vmm),
        REQUEST(BIND_DOORBELL, bind_doorbell, &bind),
        REQUEST(TAKE_ERROR, take_error, &(Wire__TakeError){MESSAGE(take_error)}),
        REQUEST(DESTROY_PLAN, destroy_plan, &destroy),
        REQUEST(OPEN_WEIGHT, open_weight, &name),
        REQUEST(GET_TUNING, get_tuning, ID(BSR_WEIGHT)),
        REQUEST(SET_TUNING, set_tuning, &tuning),
        REQUEST(UNLOAD_WEIGHT, unload_weight, &name),
        REQUEST(PUBLISH_WEIGHT, publish_weight, &publish),
        REQUEST(PUBLISH_MODEL, publish_model, ID(MODEL)),
        REQUEST(OPEN_MODEL, open_model, &model),
        REQUEST(OPEN_LAYER, open_layer, &layer),
        REQUEST(CLOSE_MODEL, close_model, ID(MODEL)),
        REQUEST(UNLOAD_MODEL, unload_model, &model),
        REQUEST(DESCRIBE_WEIGHT, describe_weight, ID(BSR_WEIGHT)),
        REQUEST(CLOSE_WEIGHT, close_weight, ID(BSR_WEIGHT)),
        REQUEST(REMOVE_BUFFER, remove_buffer, ID(BUFFER)),
        REQUEST(LIST_WEIGHTS, list_weights, ID(0)),
        REQUEST(LIST_CLIENTS, list_clients, ID(0)),
        REQUEST(GET_STATUS, get_status, EMPTY),
    };
    samples_of_jobs(use);
    samples_of_mla(use);
    use_all(requests, COUNT_OF(requests), use);
}
