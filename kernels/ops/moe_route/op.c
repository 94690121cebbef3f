/* Turns a router's logits into each token's experts, and their weights. */
#include "kernels/ops/moe_route/route.h"
#include "kernels/ops/moe_route/signature.h"

enum { MOST_GROUP_TOP_K = 2 };

static bool check_groups(const bsk_moe_route *asked, uint32_t experts, uint32_t k,
                         struct error *error) {
    if (!asked->groups || experts % asked->groups || asked->top_groups > asked->groups)
        return fail(error, BSK_INVALID,
                    "groups is %u and top_groups %u; the first must divide the %u experts, and the "
                    "second be no greater",
                    asked->groups, asked->top_groups, experts);
    uint32_t size = experts / asked->groups;
    if (k > asked->top_groups * size)
        return fail(error, BSK_INVALID,
                    "a token is to choose %u experts, but has only %u to choose from", k,
                    asked->top_groups * size);
    return (asked->group_top_k >= 1 && asked->group_top_k <= min64(size, MOST_GROUP_TOP_K)) ||
           fail(error, BSK_INVALID,
                "group_top_k is %u, but must be 1 or 2, and at most a group's %u experts",
                asked->group_top_k, size);
}

static bool check_shapes(const bsk_moe_route *asked, struct error *error) {
    const int64_t *logits = asked->logits.shape;
    const int64_t chosen[] = {logits[0], asked->experts.shape[1]};
    if (logits[1] > GROUPED_MOST_EXPERTS)
        return fail(error, BSK_LIMIT, "logits is %s; the limit is %d experts",
                    tensor_shape(&asked->logits).text, GROUPED_MOST_EXPERTS);
    return operand_expect_lengths(&OPERAND(asked, experts), chosen, "[tokens, k]", error) &&
           operand_expect_lengths(&OPERAND(asked, weights), chosen, "[tokens, k]", error) &&
           operand_expect_lengths(&OPERAND(asked, bias), &logits[1], "[experts]", error);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_moe_route *asked = (const bsk_moe_route *)given;
    struct route route = {.bias = matrix_of(&asked->bias),
                          .groups = (int32_t)asked->groups,
                          .top_groups = (int32_t)asked->top_groups,
                          .group_top_k = (int32_t)asked->group_top_k,
                          .scale = asked->scale,
                          .sigmoid = (asked->flags & BSK_ROUTE_SIGMOID) != 0,
                          .normalise = (asked->flags & BSK_ROUTE_NORMALISE) != 0};
    (void)context;
    if (!check_shapes(asked, error) ||
        !grouped_check_routing(&asked->experts, &route.routing, error) ||
        !rowwise_check(&asked->logits, &asked->logits, 1, &route.rows, job, error) ||
        !check_groups(asked, (uint32_t)route.rows.width, (uint32_t)route.routing.k, error))
        return false;
    route.rows.y = matrix_of(&asked->weights);
    JOB_SET_PARAMETERS(job, route);
    return isfinite(route.scale) ||
           fail(error, BSK_INVALID, "scale is %g, but must be finite", route.scale);
}

const struct op moe_route_op = {
    .signature = &moe_route_signature,
    .label = "bsk moe_route",
    .check = check,
    .run_cpu = route_cpu,
    WITH_CUDA(.launch = route_launch, .kernels = KERNEL_SETS(&route_kernels))};
