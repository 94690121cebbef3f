/*
 * Decodes greedily from a Llama model that bskd holds, with one plan for each token. It takes the
 * plainest kind, such as SmolLM2: in BF16, with no biases and no RoPE scaling.
 *
 *     bskctl load smol FOLDER --fuse
 *     example_decode smol 504 3426 314
 *
 * The numbers are the prompt's token ids, and it prints those that follow.
 */
#include "example.h"

#include <jansson.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LENGTH = 32, PAGE_SIZE = 16, PAGES = LENGTH / PAGE_SIZE, MOST_JOBS = 4096 };

static bsk_client *client;
static bsk_model model;
static const bsk_job *jobs[MOST_JOBS];
static size_t job_count;

static void add(const bsk_job *job) {
    void *copy = malloc(job->size);
    require(copy && job_count < MOST_JOBS, "there is no room for the jobs");
    jobs[job_count++] = memcpy(copy, job, job->size);
}

static bsk_tensor allocate(bsk_dtype dtype, int rank, const int64_t *shape) {
    bsk_tensor tensor = bsk_array(NULL, dtype, rank, shape);
    size_t bytes = (size_t)(shape[0] * tensor.stride[0]) * (dtype == BSK_BF16 ? 2 : 4);
    check(bsk_alloc(client, BSK_MEMORY_HOST, bytes, &tensor.data));
    return tensor;
}

static const char *map_file(const char *name, size_t *size) {
    int fd;
    check(bsk_model_open_file(client, model, name, &fd));
    *size = (size_t)lseek(fd, 0, SEEK_END);
    const char *bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
    require(bytes != MAP_FAILED, "cannot map a file of the model");
    close(fd);
    return bytes;
}

/* It lasts until the next call. */
static const char *in_layer(json_int_t layer, const char *name) {
    static char path[128];
    snprintf(path, sizeof path, "model.layers.%d.%s", (int)layer, name);
    return path;
}

static bsk_weight weight(const char *name) {
    bsk_weight found;
    check(bsk_model_get_weight(client, model, name, &found));
    return found;
}

/* The gains lie in a safetensors file: the length of a JSON header, the header, and the values. */
static void add_norm(const char *name, double epsilon, bsk_tensor x, bsk_tensor y) {
    static json_t *header;
    static const char *values;
    static size_t size;
    if (!header) {
        const char *file = map_file("tensors.safetensors", &size);
        uint64_t length;
        memcpy(&length, file, sizeof length);
        header = json_loadb(file + 8, length, 0, NULL);
        values = file + 8 + length;
    }
    const char *dtype = "";
    json_int_t start = 0;
    json_int_t end = 0;
    json_unpack(header, "{s{ss s[II]}}", name, "dtype", &dtype, "data_offsets", &start, &end);
    require(!strcmp(dtype, "BF16") && end - start == 2 * x.shape[1], "the gains must be in BF16");
    bsk_tensor gain = allocate(BSK_BF16, 1, &x.shape[1]);
    memcpy(gain.data, values + start, (size_t)(end - start));
    bsk_rms_norm norm = bsk_rms_norm_job(x, gain, (float)epsilon, y);
    add(&norm.job);
}

static void add_product(const char *name, bsk_tensor x, bsk_tensor y, float beta) {
    bsk_gemm gemm = bsk_gemm_job(weight(name), x, y);
    gemm.beta = beta;
    gemm.flags = job_count == 2 ? BSK_GEMM_STARTS_STEP : 0; /* so that replicas' steps merge */
    add(&gemm.job);
}

struct config {
    json_int_t layers, hidden, inner, heads, kv_heads, channels, ids;
    double epsilon, theta;
    int is_tied;
};

static struct config read_config(void) {
    struct config c = {0};
    const char *type = "";
    const char *activation = "";
    const char *rope = "default";
    json_t *scaling = json_null();
    int biases[2] = {0};
    size_t size;
    const char *text = map_file("config.json", &size);
    json_t *json = json_loadb(text, size, 0, NULL);
    require(!json_unpack(json, "{sI sI sI sI sI sI sF sb ss ss s?I s?F s?{sF ss} s?o s?b s?b}",
                         "num_hidden_layers", &c.layers, "hidden_size", &c.hidden,
                         "intermediate_size", &c.inner, "num_attention_heads", &c.heads,
                         "num_key_value_heads", &c.kv_heads, "vocab_size", &c.ids, "rms_norm_eps",
                         &c.epsilon, "tie_word_embeddings", &c.is_tied, "model_type", &type,
                         "hidden_act", &activation, "head_dim", &c.channels, "rope_theta", &c.theta,
                         "rope_parameters", "rope_theta", &c.theta, "rope_type", &rope,
                         "rope_scaling", &scaling, "attention_bias", &biases[0], "mlp_bias",
                         &biases[1]) &&
                !strcmp(type, "llama") && !strcmp(activation, "silu") && !strcmp(rope, "default") &&
                json_is_null(scaling) && c.theta > 0 && !biases[0] && !biases[1],
            "the model must be a Llama with SiLU, no biases and no RoPE scaling");
    json_decref(json);
    c.channels = c.channels ? c.channels : c.hidden / c.heads;
    return c;
}

static bsk_tensor rope_table(const struct config *c) {
    bsk_tensor table = allocate(BSK_F32, 2, (int64_t[]){LENGTH, c->channels});
    for (int position = 0; position < LENGTH; position++) {
        float *row = (float *)table.data + position * c->channels;
        for (int i = 0; i < c->channels / 2; i++) {
            double angle = position * pow(c->theta, -2.0 * i / (double)c->channels);
            row[i] = (float)cos(angle);
            row[c->channels / 2 + i] = (float)sin(angle);
        }
    }
    return table;
}

static bsk_tensor heads_in(bsk_tensor row, int64_t first, int64_t count, int64_t channels) {
    return bsk_array((uint16_t *)row.data + first * channels, BSK_BF16, 4,
                     (int64_t[]){1, 1, count, channels});
}

/* The step reads the last token and the length, and replaces each with the next. */
static void add_step(const struct config *c, bsk_tensor token, bsk_tensor length) {
    int64_t all_heads = c->heads + 2 * c->kv_heads;
    bsk_tensor residual = allocate(BSK_F32, 2, (int64_t[]){1, c->hidden});
    bsk_tensor x = allocate(BSK_BF16, 2, residual.shape);
    bsk_tensor qkv = allocate(BSK_BF16, 2, (int64_t[]){1, all_heads * c->channels});
    bsk_tensor attended = allocate(BSK_BF16, 2, (int64_t[]){1, c->heads * c->channels});
    bsk_tensor gate_up = allocate(BSK_F32, 2, (int64_t[]){1, 2 * c->inner});
    bsk_tensor inner = allocate(BSK_BF16, 2, (int64_t[]){1, c->inner});
    bsk_tensor logits = allocate(BSK_F32, 2, (int64_t[]){1, c->ids});
    bsk_tensor cos_sin = rope_table(c);
    bsk_tensor pages = allocate(BSK_I32, 2, (int64_t[]){1, PAGES});
    for (int32_t page = 0; page < PAGES; page++)
        ((int32_t *)pages.data)[page] = page;

    bsk_embedding embedding = bsk_embedding_job(weight("model.embed_tokens"), token, residual);
    add(&embedding.job);
    for (json_int_t layer = 0; layer < c->layers; layer++) {
        const int64_t cache[] = {PAGES, PAGE_SIZE, c->kv_heads, c->channels};
        bsk_rope_append append = bsk_rope_append_job(
            heads_in(qkv, 0, c->heads, c->channels),
            heads_in(qkv, c->heads, c->kv_heads, c->channels),
            heads_in(qkv, all_heads - c->kv_heads, c->kv_heads, c->channels), cos_sin,
            allocate(BSK_BF16, 4, cache), allocate(BSK_BF16, 4, cache), pages, length);
        bsk_gqa_decode decode = bsk_gqa_decode_job(append.q, append.k_cache, append.v_cache, pages,
                                                   length, 1 / sqrtf((float)c->channels),
                                                   heads_in(attended, 0, c->heads, c->channels));
        bsk_gate gate = bsk_gate_job(gate_up, inner);
        add_norm(in_layer(layer, "input_layernorm.weight"), c->epsilon, residual, x);
        add_product(in_layer(layer, "self_attn.qkv_proj"), x, qkv, 0);
        add(&append.job);
        add(&decode.job);
        add_product(in_layer(layer, "self_attn.o_proj"), attended, residual, 1);
        add_norm(in_layer(layer, "post_attention_layernorm.weight"), c->epsilon, residual, x);
        add_product(in_layer(layer, "mlp.gate_up_proj"), x, gate_up, 0);
        add(&gate.job);
        add_product(in_layer(layer, "mlp.down_proj"), inner, residual, 1);
    }
    add_norm("model.norm.weight", c->epsilon, residual, x);
    add_product(c->is_tied ? "model.embed_tokens" : "lm_head", x, logits, 0);
    bsk_sample sample = bsk_sample_job(logits, token);
    sample.counters = length;
    add(&sample.job);
}

int main(int argc, char **argv) {
    require(argc > 2 && argc - 2 < LENGTH, "give a model's name, and 1 to 31 token ids");
    check(bsk_connect(NULL, &client));
    check(bsk_model_open(client, argv[1], &model));
    struct config config = read_config();
    bsk_tensor tokens = allocate(BSK_I32, 1, (int64_t[]){1});
    bsk_tensor lengths = allocate(BSK_I32, 1, (int64_t[]){1});
    bsk_plan plan;
    add_step(&config, tokens, lengths);
    check(bsk_plan_create(client, jobs, job_count, &plan));

    int32_t *token = tokens.data;
    int32_t *length = lengths.data;
    for (*length = 1; *length < LENGTH;) {
        if (*length <= argc - 2) {
            char *end;
            long id = strtol(argv[*length + 1], &end, 10);
            require(end > argv[*length + 1] && !*end && id == (int32_t)id,
                    "an id must be a number");
            *token = (int32_t)id;
        }
        check(bsk_plan_run(client, plan));
        if (*length > argc - 2)
            printf("%d\n", *token);
    }
    bsk_disconnect(client);
    return EXIT_SUCCESS;
}
