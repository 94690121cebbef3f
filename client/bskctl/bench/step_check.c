#include "client/bskctl/bench/step_check.h"

#include "verify/gemm_rows.h"
#include "verify/step_reference.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLED_FEATURES = 64, JOBS_AT_EACH_END = 12 };

static const double TOLERANCE = 0x1p-7; /* of the relative RMS error */

/* Each has room for the widest row. */
struct rows {
    double *x, *old_y, *other, *expected, *y;
};

static void read_row(const struct guarded_tensor *tensor, int64_t row, double *values) {
    for (int64_t i = 0; i < tensor_length(&tensor->host, 1); i++)
        values[i] = guarded_get(tensor, 0, 0, row, i);
}

static bool download(const struct guarded_tensor *tensor, double *values, struct error *error) {
    bool ok = guarded_refresh(tensor, "an activation", error);
    read_row(tensor, 0, values);
    return ok;
}

static void expect_product(const struct gemm_problem *product, const bsk_gemm *gemm, int64_t stride,
                           const struct rows *rows) {
    for (int64_t feature = 0; feature < product->shape.features; feature += stride) {
        double sum = 0;
        weight_row(product, 0, feature, rows->other);
        for (int64_t i = 0; i < product->shape.depth; i++)
            sum += rows->x[i] * rows->other[i];
        rows->expected[feature] = gemm->alpha * sum + (gemm->beta != 0 ? rows->old_y[feature] : 0);
    }
}

/* x is q, k and v. It turns some of their heads. */
static void turn(const struct step_client *client, int64_t first, int64_t count,
                 const struct rows *rows) {
    const struct step_shape *shape = &client->model->shape;
    read_row(&client->tensors[STEP_COS_SIN], shape->context - 1, rows->other);
    reference_rope(rows->x + first * shape->channels, count, shape->channels, rows->other);
}

/* It works out the last key and value itself, so this checks the append too. */
static void expect_attention(const struct step_client *client, const struct step_job *job,
                             const struct rows *rows) {
    const struct step_shape *shape = &client->model->shape;
    const double *k = rows->x + shape->heads * shape->channels;
    turn(client, shape->heads, shape->kv_heads, rows);
    reference_attention(
        &(struct attention_problem){
            step_cache(client, job->index, false), step_cache(client, job->index, true),
            client->tensors[STEP_PAGE_TABLE].host.data, shape->context, shape->heads,
            job->decode.scale, rows->x, k, k + shape->kv_heads * shape->channels},
        rows->expected);
}

static double first_greatest(const double *values, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return (double)best;
}

/* Returns the stride of the results that it has worked out. */
static int64_t expect(const struct step_client *client, const struct step_job *job, int64_t width,
                      const struct rows *rows) {
    const struct gemm_problem *products = client->model->weights.products;
    int64_t stride = job->job.op == BSK_OP_GEMM ? (width / SAMPLED_FEATURES) | 1 : 1;
    switch (job->job.op) {
    case BSK_OP_EMBEDDING:
        weight_row(&products[job->index], 0, (int64_t)*rows->x, rows->expected);
        break;
    case BSK_OP_GEMM: expect_product(&products[job->index], &job->gemm, stride, rows); break;
    case BSK_OP_GQA_DECODE: expect_attention(client, job, rows); break;
    case BSK_OP_GATE: reference_silu_gate(rows->x, width, rows->expected); break;
    case BSK_OP_SAMPLE: *rows->expected = first_greatest(rows->x, client->model->shape.ids); break;
    case BSK_OP_RMS_NORM:
        read_row(&client->tensors[STEP_GAINS], job->index, rows->other);
        reference_rms_norm(rows->x, rows->other, width, job->norm.epsilon, rows->expected);
        break;
    default:
        turn(client, 0, client->model->shape.heads, rows);
        memcpy(rows->expected, rows->x, (size_t)width * sizeof *rows->x);
    }
    return stride;
}

/* It joins no cohort, since the other clients are idle. */
static bool run_alone(const struct step_client *client, struct step_job job, struct error *error) {
    if (job.job.op == BSK_OP_GEMM)
        job.gemm.flags = 0;
    return succeeded(bsk_run(client->target.client, &job.job), error);
}

static bool run_and_compare(const struct step_client *client, const struct step_job *job,
                            const struct rows *rows, struct error *error) {
    const struct guarded_tensor *to = &client->tensors[job->to];
    int64_t width = tensor_length(&to->host, 1);
    if (!download(&client->tensors[job->from], rows->x, error) ||
        !download(to, rows->old_y, error) || !run_alone(client, *job, error) ||
        !download(to, rows->y, error))
        return false;
    double errors = 0;
    double squares = 0;
    for (int64_t i = 0, stride = expect(client, job, width, rows); i < width; i += stride) {
        errors += pow(rows->y[i] - rows->expected[i], 2);
        squares += pow(rows->expected[i], 2);
    }
    return sqrt(errors) <= (job->to == STEP_TOKEN ? 0 : TOLERANCE * sqrt(squares)) ||
           fail(error, BSK_SYSTEM, "its result is wrong by %.2g%%", 100 * sqrt(errors / squares));
}

static bool run_jobs(const struct step_client *client, bool against_fp64, struct error *error) {
    size_t width = (size_t)max64(client->model->shape.ids, 2 * client->model->shape.inner);
    double *room = calloc(5 * width, sizeof *room);
    if (!room)
        return fail_no_memory(error);
    struct rows rows = {room, room + width, room + 2 * width, room + 3 * width, room + 4 * width};
    bool ok = true;
    for (size_t i = 0; ok && i < client->job_count; i++) {
        bool is_at_an_end = i < JOBS_AT_EACH_END || i + JOBS_AT_EACH_END >= client->job_count;
        ok = (against_fp64 && is_at_an_end ? run_and_compare(client, &client->jobs[i], &rows, error)
                                           : run_alone(client, client->jobs[i], error)) ||
             fail_within(error, "job %zu", i);
    }
    free(room);
    return ok;
}

bool step_check(const struct step_client *client, int32_t token, bool against_fp64,
                struct error *error) {
    struct checksum timed;
    struct checksum again;
    *step_token(client) = token;
    return guarded_checksum(&client->tensors[STEP_LOGITS], &timed, error) &&
           run_jobs(client, against_fp64, error) &&
           guarded_checksum(&client->tensors[STEP_LOGITS], &again, error) &&
           (!strcmp(timed.text, again.text) ||
            fail(error, BSK_SYSTEM, "a step's logits differ from those of its jobs, one by one"));
}
