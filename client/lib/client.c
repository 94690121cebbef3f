#include "client/lib/client.h"

bool client_check(const bsk_client *client, struct error *error) {
    return REQUIRE(client, error) && rpc_check_process(&client->rpc, error);
}

bool client_check_jobs(const bsk_client *client, const bsk_job *const *jobs, size_t count,
                       struct error *error) {
    if (count == 0 || count > client->info.max_jobs)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID,
                    "a submission has 1 to %u jobs, not %zu", client->info.max_jobs, count);
    return REQUIRE(jobs, error);
}

bool client_call(bsk_client *client, Wire__Request *request, struct error *error) {
    return rpc_call(&client->rpc, request, -1, WIRE__REPLY__BODY__NOT_SET, NEVER, NULL, error);
}

bool client_create(bsk_client *client, Wire__Request *request, int fd, uint64_t *id,
                   struct error *error) {
    struct response response;
    request->has_former_id = *id != 0;
    request->former_id = *id;
    if (!rpc_call(&client->rpc, request, fd, WIRE__REPLY__BODY_CREATED, NEVER, &response, error))
        return false;
    *id = response.reply->created->id;
    response_free(&response);
    return true;
}
