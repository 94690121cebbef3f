/* One table of MLA decodes, for every backend and kernel, each on every kind of cache. */
#include "tests/support/daemon.h"
#include "verify/mla_reference.h"

#define SIZE(b, t, h, l) .batch = (b), .tokens = (t), .heads = (h), .length = (l)
#define LENGTHS(t, h, ...)                                                                         \
    SIZE(COUNT_OF(((int32_t[]){__VA_ARGS__})), t, h, 0), .lengths = (const int32_t[]) {            \
        __VA_ARGS__                                                                                \
    }
#define EDGES 0, 1, 2, 15, 16, 17, 63, 64, 65, 0, 127, 129

enum { EFFORT = 1 << 16, CACHES = 4 };

/* A page size of 0 is 64. */
static const struct named_case {
    const char *name;
    struct mla_case shape;
} cases[] = {
    {"16 heads", {SIZE(2, 1, 16, 200)}},
    {"one head", {SIZE(3, 1, 1, 300)}},
    {"odd heads and tokens", {SIZE(2, 3, 7, 100)}},
    {"64 heads", {SIZE(2, 1, 64, 200)}},
    {"128 heads", {SIZE(2, 1, 128, 130)}},
    {"40 heads of 4 tokens", {SIZE(1, 4, 40, 131)}},
    {"128 heads of 8 tokens", {SIZE(1, 8, 128, 67)}},
    {"lengths at the edges", {LENGTHS(1, 16, EDGES)}},
    {"lengths at the edges, causal", {LENGTHS(4, 4, EDGES), .page_size = 16}},
    {"lengths at the edges, many rows", {LENGTHS(3, 32, EDGES), .page_size = 32}},
    {"not causal", {LENGTHS(4, 12, 0, 2, 65), .sees_all = true}},
    {"only padding rows", {LENGTHS(2, 32, 0, 0)}},
    {"no sequences", {SIZE(0, 1, 16, 0)}},
    {"pages of 1", {SIZE(3, 2, 8, 90), .page_size = 1, .uneven = true, .spare_pages = 9}},
    {"pages of 1, many rows", {SIZE(2, 1, 72, 70), .page_size = 1}},
    {"pages of 48", {SIZE(2, 1, 16, 210), .page_size = 48, .spare_pages = 2}},
    {"pages of 80, many rows", {SIZE(2, 1, 128, 170), .page_size = 80}},
    {"pages of 256", {LENGTHS(1, 48, 300, 20), .page_size = 256}},
    {"strides, q apart, no lse",
     {SIZE(2, 2, 8, 70), .q_apart = true, .no_lse = true, .padding = 8, .cache_gap = 48}},
    {"strides, many rows", {SIZE(2, 2, 32, 70), .q_apart = true, .padding = 24, .cache_gap = 16}},
    {"many uneven sequences", {SIZE(300, 1, 4, 100), .uneven = true, .page_size = 16}},
    {"many uneven sequences, many rows", {SIZE(70, 1, 33, 100), .uneven = true}},
    {"more even sequences than workers", {SIZE(260, 1, 2, 65)}},
    {"one long sequence among short ones", {LENGTHS(2, 2, 5, 20000, 0, 70)}},
    {"a balanced batch, 128 heads", {SIZE(9, 1, 128, 700), .uneven = true}},
    {"a balanced batch, pages of 1", {SIZE(17, 1, 64, 300), .page_size = 1, .uneven = true}},
    {"a balanced batch of long sequences", {SIZE(17, 2, 12, 1500), .uneven = true}},
    {"a batch-invariant batch, in parts",
     {SIZE(300, 1, 2, 70), .uneven = true, .flags = BSK_MLA_BATCH_INVARIANT}},
    {"a batch that nothing waits for", {SIZE(20, 1, 40, 100), .flags = BSK_MLA_NO_WAIT}},
    {"lists", {SIZE(3, 2, 16, 300), .list = 100, .uneven = true}},
    {"lists, many rows", {SIZE(12, 1, 128, 300), .list = 192, .page_size = 48}},
    {"lists, peaked logits", {SIZE(1, 3, 64, 500), .list = 300, .data = DATA_PEAKED}},
    {"peaked logits", {SIZE(2, 1, 16, 1500), .data = DATA_PEAKED}},
    {"peaked logits, many rows", {SIZE(1, 1, 64, 700), .data = DATA_PEAKED}},
    {"outliers", {SIZE(2, 1, 16, 700), .data = DATA_OUTLIERS}},
    {"outliers, many rows", {SIZE(1, 1, 64, 500), .data = DATA_OUTLIERS}},
    {"128K tokens", {SIZE(1, 1, 1, 1 << 17)}},
};

static struct memory_target target;

/* The types alternate from cache to cache and from case to case. */
TEST(table_case) {
    const struct named_case *named = *state;
    struct mla_case shape = named->shape;
    shape.page_size = shape.page_size ? shape.page_size : 64;
    for (int cache = 0; cache < CACHES; cache++) {
        for (int half = 0; half < (shape.data == DATA_NORMAL ? 1 : 2); half++) {
            struct mla_problem problem;
            shape.cache = (enum cache_kind)cache;
            shape.dtype = (named - cases + cache + half) % 2 ? BSK_F16 : BSK_BF16;
            assert_works(mla_problem_create(target, &shape, (uint64_t)cache, &problem, &error));
            assert_ok(bsk_run(target.client, mla_problem_job(&problem)));
            assert_works(mla_problem_check(&problem, EFFORT, NULL, &error) ||
                         fail_within(&error, "cache %d in %s", cache, dtype_name(shape.dtype)));
            mla_problem_destroy(&problem);
        }
    }
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    struct CMUnitTest tests[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] =
            (struct CMUnitTest){cases[i].name, table_case, .initial_state = (void *)&cases[i]};
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
