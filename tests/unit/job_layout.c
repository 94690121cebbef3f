/* bsk_job_layout() says of each public struct what the compiler does. */
#include "base/macros.h"
#include "tests/support/check.h"

#include <bsk/bsk.h>

enum { ROOM = 16 };

// clang-format off
#define TYPE_OF(value) _Generic(value, \
    bsk_tensor: 'T', bsk_weight: 'W', float: 'f', uint32_t: 'I', \
    const bsk_gemm *: 'P', const bsk_mla_append *: 'P', const bsk_mla_decode *: 'P')
// clang-format on
#define M(member) {#member, offsetof(described, member), TYPE_OF(((described *)0)->member)}
#define assert_layout(name, op, ...)                                                               \
    do {                                                                                           \
        typedef bsk_##name described;                                                              \
        const bsk_job_field members[] = {__VA_ARGS__};                                             \
        assert_described(#name, (bsk_job){sizeof(described), op}, members, COUNT_OF(members));     \
    } while (0)

static void assert_described(const char *name, bsk_job first, const bsk_job_field *members,
                             size_t member_count) {
    bsk_job job;
    bsk_job_field fields[ROOM];
    size_t count = ROOM;
    assert_ok(bsk_job_layout(name, &job, fields, &count));
    assert_int_equal(job.size, first.size);
    assert_int_equal(job.op, first.op);
    assert_int_equal(count, member_count);
    for (size_t i = 0; i < member_count; i++) {
        assert_string_equal(fields[i].name, members[i].name);
        assert_int_equal(fields[i].offset, members[i].offset);
        assert_int_equal(fields[i].type, members[i].type);
    }
}

TEST(each_struct_is_described) {
    assert_layout(gemm, BSK_OP_GEMM, M(weight), M(w), M(x), M(y), M(bias), M(alpha), M(beta),
                  M(activation), M(flags), M(x_scales));
    assert_layout(gated_gemm, BSK_OP_GATED_GEMM, M(gemm), M(y), M(activation), M(flags));
    assert_layout(rms_norm, BSK_OP_RMS_NORM, M(x), M(y), M(gain), M(epsilon), M(flags), M(bias));
    assert_layout(embedding, BSK_OP_EMBEDDING, M(weight), M(ids), M(y), M(flags));
    assert_layout(grouped_gemm, BSK_OP_GROUPED_GEMM, M(weight), M(x), M(experts), M(y), M(bias),
                  M(flags));
    assert_layout(moe, BSK_OP_MOE, M(gate_up), M(down), M(x), M(experts), M(weights), M(inner),
                  M(y), M(gate_up_bias), M(down_bias), M(activation), M(swiglu_alpha),
                  M(swiglu_beta), M(swiglu_limit), M(beta), M(flags));
    assert_layout(gate, BSK_OP_GATE, M(x), M(y), M(activation), M(flags));
    assert_layout(rope_append, BSK_OP_ROPE_APPEND, M(q), M(k), M(v), M(cos_sin), M(k_cache),
                  M(v_cache), M(page_table), M(lengths), M(q_gain), M(k_gain), M(epsilon),
                  M(k_scale), M(v_scale), M(flags));
    assert_layout(gqa_decode, BSK_OP_GQA_DECODE, M(q), M(k_cache), M(v_cache), M(page_table),
                  M(lengths), M(out), M(sinks), M(scale), M(k_scale), M(v_scale), M(window),
                  M(flags));
    assert_layout(sample, BSK_OP_SAMPLE, M(logits), M(ids), M(counters), M(temperature), M(top_p),
                  M(top_k), M(seed), M(flags));
    assert_layout(moe_route, BSK_OP_MOE_ROUTE, M(logits), M(experts), M(weights), M(bias),
                  M(groups), M(top_groups), M(group_top_k), M(scale), M(flags));
    assert_layout(quantise, BSK_OP_QUANTISE, M(x), M(q), M(scales), M(flags));
    assert_layout(mla_append, BSK_OP_MLA_APPEND, M(kv), M(kv_rope), M(slots), M(cache),
                  M(cache_rope));
    assert_layout(mla_decode, BSK_OP_MLA_DECODE, M(q), M(q_rope), M(cache), M(cache_rope),
                  M(page_table), M(lengths), M(out), M(lse), M(scale), M(flags));
    assert_layout(mla_rope_append, BSK_OP_MLA_ROPE_APPEND, M(q_rope), M(kv), M(kv_rope), M(cos_sin),
                  M(cache), M(cache_rope), M(page_table), M(lengths), M(gain), M(epsilon),
                  M(flags));
    assert_layout(sparse_mla_decode, BSK_OP_SPARSE_MLA_DECODE, M(q), M(q_rope), M(cache),
                  M(cache_rope), M(indices), M(out), M(lse), M(scale), M(flags));
    assert_layout(indexer_scores, BSK_OP_INDEXER_SCORES, M(q), M(weights), M(k_cache),
                  M(page_table), M(lengths), M(scores), M(k_scales), M(scale), M(flags));
    assert_layout(top_k, BSK_OP_TOP_K, M(scores), M(indices), M(lengths), M(page_table),
                  M(page_size), M(flags));
    assert_layout(mla_step, BSK_OP_MLA_STEP, M(append), M(decode), M(w_uk), M(w_uv), M(q), M(y));
}

TEST(a_refusal_changes_no_output) {
    bsk_job job = {0};
    bsk_job_field fields[4] = {0};
    size_t count = COUNT_OF(fields);
    assert_refused(bsk_job_layout("fft", &job, fields, &count), BSK_NOT_FOUND,
                   "knows no operation \"fft\"");
    assert_refused(bsk_job_layout("rms_norm", &job, fields, &count), BSK_LIMIT,
                   "has 6 fields, but there is room for 4");
    assert_refused(bsk_job_layout(NULL, &job, fields, &count), BSK_INVALID, "operation");
    assert_refused(bsk_job_layout("quantise", &job, NULL, &count), BSK_INVALID, "fields");
    assert_int_equal(job.size, 0);
    assert_null(fields[0].name);
    assert_int_equal(count, COUNT_OF(fields));

    assert_ok(bsk_job_layout("quantise", &job, fields, &count)); /* which just fits */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_struct_is_described),
        cmocka_unit_test(a_refusal_changes_no_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
