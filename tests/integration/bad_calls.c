/* What a program can get wrong through libbsk. Each error names its cause, and stays its own. */
#include "tests/support/daemon.h"

#include <math.h>

static struct memory_target target;
static struct gemm_problem problem; /* 16 tokens, 32 features, depth 48 */

#define assert_job_refused(change, status, cause)                                                  \
    do {                                                                                           \
        bsk_gemm gemm = problem.job;                                                               \
        change;                                                                                    \
        assert_refused(bsk_run(target.client, &gemm.job), status, cause);                          \
    } while (0)

TEST(shapes_and_types) {
    assert_job_refused(gemm.x.shape[1] = 40, BSK_INVALID,
                       "x is [16, 40], the weight [32, 48] and y [16, 32]");
    assert_job_refused(gemm.y.shape[0] = 15, BSK_INVALID, "y [15, 32]");
    assert_job_refused(gemm.y.shape[1] = 31, BSK_INVALID, "y [16, 31]");
    assert_job_refused(gemm.x.rank = 1, BSK_INVALID, "at least 2 axes");
    assert_job_refused(gemm.x.rank = 9, BSK_INVALID, "x: a tensor has 1 to 4 axes");
    assert_job_refused(gemm.x = (bsk_tensor){0}, BSK_INVALID, "x is missing");
    assert_job_refused(gemm.x.dtype = BSK_BF16, BSK_INVALID, "x is bf16, but must be f16");
    assert_job_refused(gemm.y.dtype = BSK_I32, BSK_INVALID, "must be f16 or bf16 or f32");
    assert_job_refused(gemm.y.dtype = (bsk_dtype)99, BSK_INVALID, "99 is not an element type");
    assert_job_refused(gemm.bias = bsk_vector(gemm.x.data, BSK_F16, 31), BSK_INVALID,
                       "bias is [31]");
    assert_job_refused(gemm.w = gemm.x, BSK_INVALID, "either a weight handle or a tensor");
    assert_job_refused(gemm.weight.id = 0, BSK_INVALID, "either a weight handle or a tensor");
}

TEST(values) {
    assert_job_refused(gemm.alpha = NAN, BSK_INVALID, "must be finite");
    assert_job_refused(gemm.activation = (bsk_activation)9, BSK_UNSUPPORTED, "activation 9");
    assert_job_refused(gemm.flags = 4, BSK_UNSUPPORTED, "flags 0x4");
    assert_job_refused(gemm.job.op = (bsk_op)99, BSK_UNSUPPORTED, "operation 99");
    assert_job_refused(gemm.job.size = 0, BSK_INVALID, "sizeof(bsk_gemm)");
    assert_refused(bsk_run(target.client, NULL), BSK_INVALID, "job is NULL");
    assert_refused(bsk_run(NULL, &problem.job.job), BSK_INVALID, "client is NULL");
}

TEST(memory) {
    static uint16_t private[16 * 48];
    assert_job_refused(gemm.x.data = private, BSK_INVALID,
                       "no memory from bsk_alloc() or bsk_register()");
    assert_job_refused(gemm.x.data = NULL, BSK_INVALID, "its data is NULL");
    assert_job_refused(gemm.x.stride[0] = 4096, BSK_INVALID, "past the end of its buffer");
    assert_job_refused(gemm.y.data = (char *)gemm.y.data + 1, BSK_INVALID, "misaligned for f16");
    assert_refused(bsk_register(target.client, private), BSK_INVALID, "not CUDA device memory");
    assert_refused(bsk_unregister(target.client, private), BSK_INVALID, "not registered");
    assert_refused(bsk_free(target.client, private), BSK_INVALID, "did not come from");
}

TEST(overlapping_output) {
    assert_job_refused(gemm.y.data = gemm.x.data, BSK_INVALID, "y overlaps x");
    assert_job_refused(gemm.bias = bsk_vector(gemm.y.data, BSK_F16, 32), BSK_INVALID,
                       "y overlaps bias");
    assert_job_refused(gemm.y.stride[0] = 31, BSK_INVALID, "y overlaps itself");
    assert_job_refused(gemm.y.stride[1] = 0, BSK_INVALID, "y overlaps itself");
}

TEST(another_clients_weight_and_ticket) {
    struct memory_target other = connect_default();
    struct gemm_problem theirs;
    bsk_ticket ticket;
    assert_works(gemm_problem_create(other, &problem.shape, 2, &theirs, &error));
    assert_job_refused(gemm.weight = theirs.job.weight, BSK_NOT_FOUND, "no weight handle");
    assert_refused(bsk_weight_close(target.client, theirs.job.weight), BSK_NOT_FOUND,
                   "no weight handle");
    assert_ok(bsk_submit(other.client, (const bsk_job *[]){&theirs.job.job}, 1, NULL, &ticket));
    assert_refused(bsk_wait(target.client, ticket, 0), BSK_NOT_FOUND, "not this client's");
    assert_ok(bsk_wait(other.client, ticket, BSK_FOREVER));
    assert_works(gemm_problem_check(&theirs, 1, &error));
    gemm_problem_destroy(&theirs);
    bsk_disconnect(other.client);
}

TEST(one_bad_job_refuses_its_whole_submission) {
    bsk_gemm bad = problem.job;
    bad.y.shape[0] = 1;
    bsk_ticket ticket;
    assert_ok(bsk_submit(target.client, (const bsk_job *[]){&problem.job.job, &bad.job}, 2, NULL,
                         &ticket));
    assert_refused(bsk_wait(target.client, ticket, BSK_FOREVER), BSK_INVALID, "job 1: x is");
    assert_fails(gemm_problem_check(&problem, 1, &error), BSK_SYSTEM, "y[0][0][0] is nan");
}

TEST(limits) {
    static const bsk_job *jobs[4097];
    bsk_ticket ticket;
    assert_refused(bsk_submit(target.client, jobs, 0, NULL, &ticket), BSK_INVALID,
                   "1 to 4096 jobs");
    assert_refused(bsk_submit(target.client, jobs, 4097, NULL, &ticket), BSK_LIMIT,
                   "1 to 4096 jobs");

    bsk_gemm deep = bsk_gemm_job((bsk_weight){0}, problem.job.x, problem.job.y);
    deep.x.shape[1] = (1 << 24) + 1;
    deep.x.stride[0] = deep.x.stride[1] = 0;
    deep.w = deep.x;
    deep.w.shape[0] = 32;
    assert_refused(bsk_run(target.client, &deep.job), BSK_LIMIT, "16777216");
}

static bsk_status create_2x2(const int64_t *offsets, int64_t offset_count, const int64_t *columns) {
    static const uint16_t largest[] = {0x7BFF, 0x7BFF};
    bsk_weight_spec spec = bsk_bsr_spec(2, 2, bsk_vector(offsets, BSK_I64, offset_count),
                                        bsk_vector(columns, BSK_I64, 2),
                                        bsk_array(largest, BSK_F16, 3, (int64_t[]){2, 1, 1}));
    bsk_weight weight;
    return bsk_weight_create(target.client, &spec, &weight);
}

TEST(bad_indices) {
    const int64_t offsets[] = {0, 1, 2};
    const int64_t columns[] = {0, 1};
    assert_ok(create_2x2(offsets, 3, columns));
    assert_refused(create_2x2(offsets, 3, (int64_t[]){0, 2}), BSK_INVALID,
                   "column 2 in block row 1 is outside the matrix's 2 block columns");
    assert_refused(create_2x2(offsets, 3, (int64_t[]){-1, 0}), BSK_INVALID,
                   "column -1 in block row 0");
    assert_refused(create_2x2(offsets, 3, (int64_t[]){1L << 32, 0}), BSK_INVALID,
                   "column 4294967296");
    assert_refused(create_2x2(offsets, 2, columns), BSK_INVALID, "row_offsets has 2 entries");
    assert_refused(create_2x2((int64_t[]){1, 1, 2}, 3, columns), BSK_INVALID,
                   "row_offsets[0] is 1");
    assert_refused(create_2x2((int64_t[]){0, 3, 2}, 3, columns), BSK_INVALID,
                   "row_offsets[1] is 3");
    assert_refused(create_2x2((int64_t[]){0, -1, 2}, 3, columns), BSK_INVALID,
                   "row_offsets[1] is -1");
    assert_refused(create_2x2((int64_t[]){0, 1, 1}, 3, columns), BSK_INVALID,
                   "row_offsets[2] is 1");
    assert_refused(create_2x2((int64_t[]){0, 2, 2}, 3, (int64_t[]){1, 1}), BSK_INVALID,
                   "row 0, column 1 add up to more than f16 holds");
}

TEST(no_memory_left) {
    const uint16_t value = 0;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(&value, BSK_F16, 1 << 20, 1 << 20));
    spec.values.stride[0] = spec.values.stride[1] = 0;
    bsk_weight weight;
    assert_refused(bsk_weight_create(target.client, &spec, &weight), BSK_NO_MEMORY,
                   "no room for 2199023255552 bytes");
    spec.values.shape[0] = (1 << 24) + 1;
    assert_refused(bsk_weight_create(target.client, &spec, &weight), BSK_LIMIT, "16777217x1048576");

    void *memory;
    if (backend_is_gpu())
        assert_refused(bsk_alloc(target.client, BSK_MEMORY_DEVICE, 1UL << 40, &memory),
                       BSK_NO_MEMORY, "out of memory");
    else
        assert_refused(bsk_alloc(target.client, BSK_MEMORY_DEVICE, 64, &memory), BSK_UNSUPPORTED,
                       "host memory only");
}

static int still_works(void **state) {
    (void)state;
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 1, &error));
    return 0;
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(shapes_and_types, still_works),
        cmocka_unit_test_teardown(values, still_works),
        cmocka_unit_test_teardown(memory, still_works),
        cmocka_unit_test_teardown(overlapping_output, still_works),
        cmocka_unit_test_teardown(another_clients_weight_and_ticket, still_works),
        cmocka_unit_test_teardown(one_bad_job_refuses_its_whole_submission, still_works),
        cmocka_unit_test_teardown(limits, still_works),
        cmocka_unit_test_teardown(bad_indices, still_works),
        cmocka_unit_test_teardown(no_memory_left, still_works),
    };
    const struct gemm_case shape = {WEIGHT_BSR,    16, 32, 48, 16, 16, 0.7, .in = BSK_F16,
                                    .out = BSK_F16};
    struct daemon *daemon = daemon_start("", "");
    target = daemon->target;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gemm_problem_destroy(&problem);
    daemon_stop(daemon);
    return failures != 0;
}
