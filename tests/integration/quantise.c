/* The job that makes 8-bit activations. */
#include "tests/support/daemon.h"
#include "verify/number.h"

#include <math.h>

enum { BATCH = 2, TOKENS = 5, DEPTH = 300, GROUP = 128, GROUPS = 3 };

static struct memory_target target;

struct problem {
    struct guarded_tensor x, q, scales;
    bsk_quantise job;
};

static void create(bsk_dtype from, bsk_dtype to, int64_t groups, struct problem *p) {
    const int64_t shape[] = {BATCH, TOKENS, DEPTH};
    assert_works(
        guarded_create(target, from, 3, shape, (struct placement){true, 1}, &p->x, &error) &&
        guarded_create(target, to, 3, shape, (struct placement){.padding = 3, .offset = 1}, &p->q,
                       &error) &&
        guarded_create(target, BSK_F32, 3, (int64_t[]){BATCH, TOKENS, groups},
                       (struct placement){true, .gap = 1}, &p->scales, &error));
    guarded_randomise(&p->x, &(struct random){from});
    p->job = bsk_quantise_job(p->x.shared, p->q.shared, p->scales.shared);
}

static void run(const struct problem *p) {
    assert_works(guarded_upload(&p->x, &error) && guarded_upload(&p->q, &error) &&
                 guarded_upload(&p->scales, &error));
    assert_ok(bsk_run(target.client, &p->job.job));
    assert_works(guarded_refresh(&p->q, "q", &error) &&
                 guarded_refresh(&p->scales, "scales", &error));
}

static void destroy(struct problem *p) {
    guarded_destroy(&p->x);
    guarded_destroy(&p->q);
    guarded_destroy(&p->scales);
}

static void assert_codes(const struct problem *p, int token, int first, int end, float scale) {
    for (int k = first; k < end; k++) {
        uint8_t want;
        number_store(&want, p->q.host.dtype,
                     (float)guarded_get(&p->x, 0, token / TOKENS, token % TOKENS, k) / scale);
        assert_int_equal(*(uint8_t *)guarded_at(&p->q, 0, token / TOKENS, token % TOKENS, k), want);
    }
}

static void assert_group(const struct problem *p, int token, int group, int width) {
    int end = (int)min64((group + 1) * width, DEPTH);
    double largest = 0;
    for (int k = group * width; k < end; k++)
        largest = fmax(largest, fabs(guarded_get(&p->x, 0, token / TOKENS, token % TOKENS, k)));
    float scale = fmaxf((float)largest / (p->q.host.dtype == BSK_I8 ? 127 : 448), 0x1p-126F);
    assert_true(guarded_get(&p->scales, 0, token / TOKENS, token % TOKENS, group) == scale);
    assert_codes(p, token, group * width, end, scale);
}

TEST(each_token_or_group_gets_the_scale_that_just_fits) {
    for (int i = 0; i < 3 * 2 * 2; i++) {
        struct problem p;
        int groups = i / 6 ? GROUPS : 1;
        create((bsk_dtype)(BSK_F16 + i % 3), i % 2 ? BSK_I8 : BSK_E4M3, groups, &p);
        for (int k = 0; k < DEPTH; k++)
            number_store(guarded_at(&p.x, 0, 1, 2, k), p.x.host.dtype, 0);
        run(&p);
        for (int j = 0; j < BATCH * TOKENS * groups; j++)
            assert_group(&p, j / groups, j % groups, groups == 1 ? DEPTH : GROUP);
        destroy(&p);
    }
}

TEST(a_given_scale_saturates) {
    for (bsk_dtype to = BSK_E4M3; to <= BSK_I8; to++) {
        struct problem p;
        create(BSK_BF16, to, 1, &p);
        *(float *)p.scales.host.data = 0.003F;
        p.job.scales = bsk_vector(p.scales.shared.data, BSK_F32, 1);
        assert_refused(bsk_run(target.client, &p.job.job), BSK_UNSUPPORTED, "must be given");
        p.job.flags = BSK_QUANTISE_GIVEN_SCALES;
        run(&p);
        for (int token = 0; token < BATCH * TOKENS; token++)
            assert_codes(&p, token, 0, DEPTH, 0.003F);
        destroy(&p);
    }
}

TEST(a_value_that_is_not_finite_shows_in_its_own_scale) {
    struct problem p;
    create(BSK_F16, BSK_I8, GROUPS, &p);
    number_store(guarded_at(&p.x, 0, 0, 0, 5), BSK_F16, NAN);
    number_store(guarded_at(&p.x, 0, 0, 0, 299), BSK_F16, -INFINITY);
    run(&p);
    assert_true(isnan(guarded_get(&p.scales, 0, 0, 0, 0)) &&
                isinf(guarded_get(&p.scales, 0, 0, 0, 2)));
    assert_group(&p, 0, 1, GROUP);
    destroy(&p);
}

TEST(bad_operands) {
    struct problem p;
    create(BSK_F16, BSK_E4M3, GROUPS, &p);
    bsk_quantise job = p.job;
    job.q.shape[2]--;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "they must be alike");
    job = p.job;
    job.q.dtype = BSK_U8;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID,
                   "q is u8, but must be e4m3 or i8");
    job = p.job;
    job.scales.shape[2] = 2;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "3 groups or 1");
    job = p.job;
    job.scales.data = job.x.data;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "scales overlaps x");
    destroy(&p);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_token_or_group_gets_the_scale_that_just_fits),
        cmocka_unit_test(a_given_scale_saturates),
        cmocka_unit_test(a_value_that_is_not_finite_shows_in_its_own_scale),
        cmocka_unit_test(bad_operands),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
