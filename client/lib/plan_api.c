/* Creates and destroys the program's own plans. ring.c runs them. */
#include "client/lib/encode.h"
#include "client/lib/plan.h"
#include "client/lib/plan_cache.h"

bsk_status bsk_plan_create(bsk_client *client, const bsk_job *const *jobs, size_t count,
                           bsk_plan *plan) {
    struct error *error = api_error();
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__Submit message = {MESSAGE(submit)};
    if (!client_check(client, error) || !REQUIRE(plan, error))
        return error->code;
    HOLD_CONNECTION(client);
    bool ok = encode_jobs(client, &arena, jobs, count, &message, NULL, error) &&
              plan_create_evicting(client, &message, OWNED_BY_PROGRAM, plan, error);
    arena_free(&arena);
    return api_status(ok);
}

bsk_status bsk_plan_destroy(bsk_client *client, bsk_plan plan) {
    struct error *error = api_error();
    if (!client_check(client, error))
        return error->code;
    HOLD_CONNECTION(client);
    return api_status(plan_drop(client, plan.id, error));
}
