#include "tests/fuzz/samples.h"

#include "base/macros.h"
#include "kernels/formats/layout.h"
#include "proto/released.h"

/* The ids that the daemon gives out during the setup, which it counts from 1. */
enum { BUFFER = 2, DENSE_WEIGHT = 4, BSR_WEIGHT = 6, PLAN = 7, FP8_WEIGHT = 9, MODEL = 15 };
enum { NVFP4_WEIGHT = 11, PRUNED_WEIGHT = 13, TRUSTING_MODEL = 19, DOWN_WEIGHT = 32 };
enum { SCATTERED_WEIGHT = 34, BSR_SUBJECT = 5, MODEL_SUBJECT = 14, UNUSED = 100 };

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
    Wire__CreateWeight int4 = nvfp4;
    int4.dtype = WIRE__DTYPE__INT4;
    int4.block_scales = TENSOR(0, 0, F16, LIST(16, 1), LIST(1, 1));
    int4.zero_points = TENSOR(0, 32, U8, LIST(16, 1), LIST(1, 1));
    int4.has_group_size = true;
    int4.group_size = 32;
    Wire__CreateWeight mxfp4 = nvfp4;
    mxfp4.dtype = WIRE__DTYPE__MXFP4;
    Wire__CreateWeight fp8a16 = fp8;
    fp8a16.has_dtype = true;
    fp8a16.dtype = WIRE__DTYPE__E4M3_A16;
    Wire__CreateWeight int8a16 = {
        MESSAGE(create_weight), WIRE__STRUCTURE__BSR,   bsr.values, &blocks, .has_dtype = true,
        WIRE__DTYPE__I8_A16,    .has_asymmetric = true, true};
    Wire__CreateWeight pruned = {MESSAGE(create_weight),
                                 WIRE__STRUCTURE__BSR,
                                 bsr.values,
                                 &blocks,
                                 .has_prune = true,
                                 true,
                                 true,
                                 WIRE__DTYPE__I8};
    Wire__CreateWeight down = {MESSAGE(create_weight), WIRE__STRUCTURE__DENSE,
                               TENSOR(0, 64, F16, LIST(16, 8), LIST(8, 1))};
    Wire__CreateWeight scattered = dense;
    scattered.has_store_sparse = scattered.store_sparse = true;
    Wire__CreateModel model = {MESSAGE(create_model), protocol_bytes("m"), true};
    Wire__AddToModel layer = {MESSAGE(add_to_model), MODEL, protocol_bytes("a"), DENSE_WEIGHT};
    Wire__ModelFile file = {MESSAGE(model_file), MODEL, protocol_bytes("f")};
    Wire__CreateModel trusting = {
        MESSAGE(create_model), protocol_bytes("t"), false, true, true, true, true};
    Wire__CreateWeight trusted = {
        MESSAGE(create_weight), WIRE__STRUCTURE__DENSE,   dense.values, .has_model = true,
        TRUSTING_MODEL,         .has_trusts_users = true, true,         .has_layer = true,
        protocol_bytes("a")};
    Wire__MapWeight map = {MESSAGE(map_weight), DENSE_WEIGHT, LAYOUT_VERSION};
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
        REQUEST(ADD_FILE, add_file, &file),
        REQUEST(CREATE_MODEL, create_model, &trusting),
        REQUEST(CREATE_WEIGHT, create_weight, &trusted),
        REQUEST(MAP_WEIGHT, map_weight, &map),
        REQUEST(CREATE_WEIGHT, create_weight, &int4),
        REQUEST(CREATE_WEIGHT, create_weight, &mxfp4),
        REQUEST(CREATE_WEIGHT, create_weight, &fp8a16),
        REQUEST(CREATE_WEIGHT, create_weight, &int8a16),
        REQUEST(CREATE_WEIGHT, create_weight, &down),
        REQUEST(CREATE_WEIGHT, create_weight, &scattered),
    };
    use_all(requests, COUNT_OF(requests), use);
}

static void use_call(Wire__Call *call, void (*use)(const Wire__Request *)) {
    Wire__Job *job = JOB(CALL, call, call);
    use_all(&REQUEST(SUBMIT, submit, SUBMIT_OF(job)), 1, use);
}

/* Submits it as it is, and then as a call. */
static void use_job(Wire__Job *job, void (*use)(const Wire__Request *)) {
    struct released_call room;
    Wire__Job *call = JOB(CALL, call, (Wire__Call *)released_to_call(job, &room));
    Wire__Request requests[] = {REQUEST(SUBMIT, submit, SUBMIT_OF(job)),
                                REQUEST(SUBMIT, submit, SUBMIT_OF(call))};
    use_all(requests, COUNT_OF(requests), use);
}

#define ARGUMENT(name, CASE, member, ...)                                                          \
    (&(Wire__Argument){MESSAGE(argument), protocol_bytes(name), WIRE__ARGUMENT__VALUE_##CASE,      \
                       .member = (__VA_ARGS__)})
#define OPERAND(name, ...) ARGUMENT(name, TENSOR, tensor, TENSOR(BUFFER, __VA_ARGS__))
#define CALL(name, arguments)                                                                      \
    (&(Wire__Call){MESSAGE(call), protocol_bytes(name), COUNT_OF(arguments), arguments})

static const uint64_t one_of_each[] = {DENSE_WEIGHT, BSR_WEIGHT,    FP8_WEIGHT,
                                       NVFP4_WEIGHT, PRUNED_WEIGHT, SCATTERED_WEIGHT};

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

    /* What only a call can carry. */
    struct released_call room;
    released_to_call(JOB(GEMM, gemm, &scaled), &room);
    room.list[room.call.n_arguments++] = ARGUMENT("fast_accumulation", FLAG, flag, true);
    use_call(&room.call, use);
    released_to_call(JOB(RMS_NORM, rms_norm, &norm), &room);
    room.list[room.call.n_arguments++] = ARGUMENT("centred", FLAG, flag, true);
    room.list[room.call.n_arguments++] = OPERAND("bias", 0, F16, LIST(16), LIST(1));
    use_call(&room.call, use);
}

static void samples_of_embedding(void (*use)(const Wire__Request *request)) {
    Wire__Argument *arguments[] = {
        ARGUMENT("weight", WEIGHT, weight, 0), OPERAND("ids", 0, I32, LIST(3), LIST(1)),
        OPERAND("y", SAMPLE_MEMORY_BYTES - 96, F16, LIST(3, 16), LIST(16, 1))};
    for (size_t i = 0; i < COUNT_OF(one_of_each); i++) {
        arguments[0]->weight = one_of_each[i];
        use_call(CALL("embedding", arguments), use);
    }
}

/* The choices lie where the buffer holds zeros. */
static void samples_of_experts(void (*use)(const Wire__Request *request)) {
    Wire__Argument *x = OPERAND("x", 64, F16, LIST(3, 16), LIST(16, 1));
    Wire__Argument *experts = OPERAND("experts", 0, I32, LIST(3, 2), LIST(0, 0));
    Wire__Argument *grouped[] = {
        ARGUMENT("weight", WEIGHT, weight, 0), x, experts,
        OPERAND("y", SAMPLE_MEMORY_BYTES - 192, F16, LIST(3, 2, 16), LIST(32, 16, 1)),
        OPERAND("bias", 0, F32, LIST(1, 16), LIST(16, 1))};
    Wire__Argument *moe[] = {ARGUMENT("gate_up", WEIGHT, weight, 0),
                             ARGUMENT("down", WEIGHT, weight, DOWN_WEIGHT),
                             x,
                             experts,
                             OPERAND("weights", 64, F16, LIST(3, 2), LIST(2, 1)),
                             OPERAND("inner", 1024, F16, LIST(3, 2, 8), LIST(16, 8, 1)),
                             OPERAND("y", SAMPLE_MEMORY_BYTES - 96, F16, LIST(3, 16), LIST(16, 1)),
                             OPERAND("gate_up_bias", 0, F32, LIST(1, 16), LIST(16, 1)),
                             OPERAND("down_bias", 0, BF16, LIST(1, 16), LIST(16, 1)),
                             ARGUMENT("activation", CHOICE, choice, WIRE__ACTIVATION__SILU),
                             ARGUMENT("swiglu_alpha", NUMBER, number, 2),
                             ARGUMENT("swiglu_beta", NUMBER, number, 1),
                             ARGUMENT("swiglu_limit", NUMBER, number, 7),
                             ARGUMENT("beta", NUMBER, number, 1),
                             ARGUMENT("interleaved", FLAG, flag, true)};
    Wire__Argument *route[] = {
        OPERAND("logits", 64, F16, LIST(3, 16), LIST(16, 1)),
        OPERAND("experts", SAMPLE_MEMORY_BYTES - 48, I64, LIST(3, 2), LIST(2, 1)),
        OPERAND("weights", 1024, F32, LIST(3, 2), LIST(2, 1)),
        OPERAND("bias", 0, F32, LIST(16), LIST(1)),
        ARGUMENT("groups", CHOICE, choice, 4),
        ARGUMENT("top_groups", CHOICE, choice, 1),
        ARGUMENT("group_top_k", CHOICE, choice, 2),
        ARGUMENT("scale", NUMBER, number, 1),
        ARGUMENT("sigmoid", FLAG, flag, true),
        ARGUMENT("normalise", FLAG, flag, true)};
    for (size_t i = 0; i < COUNT_OF(one_of_each); i++) {
        grouped[0]->weight = moe[0]->weight = one_of_each[i];
        use_call(CALL("grouped_gemm", grouped), use);
        use_call(CALL("moe", moe), use);
    }
    use_call(CALL("moe_route", route), use);
}

/* The pages and the lengths lie where the buffer holds small numbers. */
static void samples_of_a_step(void (*use)(const Wire__Request *request)) {
#define PAGED(dtype, bytes)                                                                        \
    OPERAND("q", 64, F16, LIST(2, 1, 4, 8), LIST(32, 32, 8, 1)),                                   \
        OPERAND("k_cache", 8192, dtype, LIST(2, 16, 2, 8), LIST(256, 16, 8, 1)),                   \
        OPERAND("v_cache", SAMPLE_MEMORY_BYTES - (bytes), dtype, LIST(2, 16, 2, 8),                \
                LIST(256, 16, 8, 1)),                                                              \
        OPERAND("page_table", 12, I32, LIST(2, 1), LIST(1, 1)),                                    \
        OPERAND("lengths", 4, I32, LIST(2), LIST(1)), ARGUMENT("k_scale", NUMBER, number, 1),      \
        ARGUMENT("v_scale", NUMBER, number, 1)
    Wire__Argument *append[] = {PAGED(F16, 1024),
                                OPERAND("k", 256, F16, LIST(2, 1, 2, 8), LIST(16, 16, 8, 1)),
                                OPERAND("v", 256, F16, LIST(2, 1, 2, 8), LIST(16, 16, 8, 1)),
                                OPERAND("cos_sin", 512, F32, LIST(4, 8), LIST(8, 1)),
                                OPERAND("q_gain", 512, F16, LIST(8), LIST(1)),
                                OPERAND("k_gain", 512, BF16, LIST(8), LIST(1)),
                                ARGUMENT("epsilon", NUMBER, number, 1),
                                ARGUMENT("interleaved", FLAG, flag, true)};
    Wire__Argument *decode[] = {
        PAGED(E4M3, 512), OPERAND("out", 1024, F16, LIST(2, 1, 4, 8), LIST(32, 32, 8, 1)),
        OPERAND("sinks", 512, F32, LIST(4), LIST(1)), ARGUMENT("scale", NUMBER, number, 1),
        ARGUMENT("window", CHOICE, choice, 2)};
    Wire__Argument *sample[] = {OPERAND("logits", 32768, F16, LIST(3, 16), LIST(16, 1)),
                                OPERAND("ids", SAMPLE_MEMORY_BYTES - 24, I64, LIST(3), LIST(1)),
                                OPERAND("counters", 2048, I32, LIST(3), LIST(1)),
                                ARGUMENT("temperature", NUMBER, number, 1),
                                ARGUMENT("top_p", NUMBER, number, 0.5F),
                                ARGUMENT("top_k", CHOICE, choice, 4),
                                ARGUMENT("seed", CHOICE, choice, 1)};
    use_call(CALL("rope_append", append), use);
    use_call(CALL("gqa_decode", decode), use);
    use_call(CALL("sample", sample), use);
}

static void samples_of_sparse_attention(void (*use)(const Wire__Request *request)) {
    Wire__Argument *table = OPERAND("page_table", 12, I32, LIST(2, 1), LIST(1, 1));
    Wire__Argument *lengths = OPERAND("lengths", 4, I32, LIST(2), LIST(1));
    Wire__Argument *scale = ARGUMENT("scale", NUMBER, number, 1);
    Wire__Argument *scores =
        OPERAND("scores", SAMPLE_MEMORY_BYTES - 128, F32, LIST(2, 1, 16), LIST(16, 16, 1));
    Wire__Argument *cache = ARGUMENT(
        "cache", TENSOR, tensor, TENSOR(BUFFER, 24576, BF16, LIST(2, 16, 512), LIST(8192, 512, 1)));
    Wire__Argument *cache_rope = ARGUMENT("cache_rope", TENSOR, tensor, CACHE(BF16, 64, 128));
    Wire__Argument *q_rope =
        OPERAND("q_rope", 4608, BF16, LIST(2, 1, 2, 64), LIST(128, 128, 64, 1));
    Wire__Argument *append[] = {q_rope,
                                OPERAND("kv", 64, BF16, LIST(2, 1, 512), LIST(576, 576, 1)),
                                OPERAND("kv_rope", 1088, BF16, LIST(2, 1, 64), LIST(576, 576, 1)),
                                OPERAND("cos_sin", 512, F32, LIST(4, 64), LIST(64, 1)),
                                cache,
                                cache_rope,
                                table,
                                lengths,
                                OPERAND("gain", 512, F16, LIST(512), LIST(1)),
                                ARGUMENT("epsilon", NUMBER, number, 1),
                                ARGUMENT("interleaved", FLAG, flag, true)};
    Wire__Argument *indexer[] = {
        OPERAND("q", 64, F16, LIST(2, 1, 4, 8), LIST(32, 32, 8, 1)),
        OPERAND("weights", 512, F32, LIST(2, 1, 4), LIST(4, 4, 1)),
        OPERAND("k_cache", 8192, E4M3, LIST(2, 16, 1, 8), LIST(128, 8, 8, 1)),
        table,
        lengths,
        scores,
        OPERAND("k_scales", 512, F32, LIST(2, 16), LIST(16, 1)),
        scale};
    Wire__Argument *top_k[] = {scores, OPERAND("indices", 1024, I32, LIST(2, 1, 3), LIST(3, 3, 1)),
                               lengths, table, ARGUMENT("page_size", CHOICE, choice, 16)};
    Wire__Argument *decode[] = {
        OPERAND("q", 64, BF16, LIST(2, 1, 2, 512), LIST(1024, 1024, 512, 1)),
        q_rope,
        cache,
        cache_rope,
        OPERAND("indices", 0, I32, LIST(2, 1, 2), LIST(2, 2, 1)),
        OPERAND("out", 8192, BF16, LIST(2, 1, 2, 512), LIST(1024, 1024, 512, 1)),
        OPERAND("lse", 16384, F32, LIST(2, 2, 1), LIST(2, 1, 1)),
        scale,
        ARGUMENT("batch_invariant", FLAG, flag, true)};
    use_call(CALL("mla_rope_append", append), use);
    use_call(CALL("indexer_scores", indexer), use);
    use_call(CALL("top_k", top_k), use);
    use_call(CALL("sparse_mla_decode", decode), use);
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

    struct released_call room;
    released_to_call(decoding, &room);
    Wire__Argument *flagged[RELEASED_MOST_FIELDS + 2];
    memcpy((void *)flagged, (void *)room.list, sizeof room.list);
    room.call.arguments = flagged;
    flagged[room.call.n_arguments++] = ARGUMENT("batch_invariant", FLAG, flag, true);
    flagged[room.call.n_arguments++] = ARGUMENT("no_wait", FLAG, flag, true);
    use_call(&room.call, use);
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
    Wire__MapWeight map = {MESSAGE(map_weight), BSR_WEIGHT, LAYOUT_VERSION};
    uint64_t handles[] = {DENSE_WEIGHT, BSR_WEIGHT};
    Wire__DescribeMappings mappings = {MESSAGE(describe_mappings), 2, handles, LAYOUT_VERSION};
    Wire__MoveMappings move = {MESSAGE(move_mappings), 1, &handles[0], 1, &handles[1]};
    Wire__Name name = {MESSAGE(name), protocol_bytes("w")};
    Wire__Name model = {MESSAGE(name), protocol_bytes("m")};
    Wire__OpenModel current = {MESSAGE(open_model), model.name};
    Wire__OpenModel first = {MESSAGE(open_model), model.name, true, 1};
    Wire__ModelFile file = {MESSAGE(model_file), MODEL, protocol_bytes("f")};
    Wire__Layer layer = {MESSAGE(layer), MODEL, protocol_bytes("a")};
    Wire__PublishWeight publish = {MESSAGE(publish_weight), FP8_WEIGHT, protocol_bytes("v"), true};
    Wire__SetSource source = {MESSAGE(set_source), MODEL, 1};
    Wire__ReopenWeight former = {MESSAGE(reopen_weight), BSR_SUBJECT};
    Wire__Request reopen = REQUEST(REOPEN_WEIGHT, reopen_weight, &former);
    reopen.has_former_id = true;
    reopen.former_id = UNUSED;
    Wire__Request requests[] = {
        REQUEST(ADD_BUFFER, add_buffer, &vmm),
        REQUEST(BIND_DOORBELL, bind_doorbell, &bind),
        REQUEST(TAKE_ERROR, take_error, &(Wire__TakeError){MESSAGE(take_error)}),
        REQUEST(DESTROY_PLAN, destroy_plan, &destroy),
        REQUEST(OPEN_WEIGHT, open_weight, &name),
        reopen,
        REQUEST(GET_TUNING, get_tuning, ID(BSR_WEIGHT)),
        REQUEST(SET_TUNING, set_tuning, &tuning),
        REQUEST(MAP_WEIGHT, map_weight, &map),
        REQUEST(DESCRIBE_MAPPINGS, describe_mappings, &mappings),
        REQUEST(MOVE_MAPPINGS, move_mappings, &move),
        REQUEST(UNMAP_WEIGHT, unmap_weight, ID(DENSE_WEIGHT)),
        REQUEST(UNLOAD_WEIGHT, unload_weight, &name),
        REQUEST(PUBLISH_WEIGHT, publish_weight, &publish),
        REQUEST(SET_SOURCE, set_source, &source),
        REQUEST(PUBLISH_MODEL, publish_model, ID(MODEL)),
        REQUEST(REOPEN_MODEL, reopen_model, ID(MODEL_SUBJECT)),
        REQUEST(OPEN_MODEL, open_model, &current),
        REQUEST(OPEN_MODEL, open_model, &first),
        REQUEST(OPEN_FILE, open_file, &file),
        REQUEST(DESCRIBE_MODEL, describe_model, ID(MODEL)),
        REQUEST(LIST_MODELS, list_models, ID(0)),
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
    samples_of_embedding(use);
    samples_of_experts(use);
    samples_of_a_step(use);
    samples_of_mla(use);
    samples_of_sparse_attention(use);
    use_all(requests, COUNT_OF(requests), use);
}
