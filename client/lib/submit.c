/* Submissions, and the ways to wait for them. */
#include "client/lib/encode.h"

static bool submit(bsk_client *client, const bsk_job *const *jobs, size_t count,
                   const bsk_submit_options *given, bsk_ticket *ticket, struct error *error) {
    bsk_submit_options options = {0};
    if (given && !growable_read(GROWABLE(bsk_submit_options, job_seconds), given, given->size,
                                &options, error))
        return false;
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__Submit message = {MESSAGE(submit), .has_timed = options.job_seconds != NULL,
                            .timed = true};
    bool ok = encode_jobs(client, &arena, jobs, count, &message, NULL, error) &&
              rpc_start(&client->rpc, &REQUEST(SUBMIT, submit, &message),
                        (struct job_times){options.job_seconds, count}, &ticket->id, error);
    arena_free(&arena);
    return ok;
}

bsk_status bsk_submit(bsk_client *client, const bsk_job *const *jobs, size_t count,
                      const bsk_submit_options *options, bsk_ticket *ticket) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && REQUIRE(ticket, error) &&
                      submit(client, jobs, count, options, ticket, error));
}

bsk_status bsk_wait(bsk_client *client, bsk_ticket ticket, int timeout_ms) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      rpc_wait(&client->rpc, ticket.id, api_deadline(timeout_ms), error));
}

bsk_status bsk_wait_any(bsk_client *client, int timeout_ms, bsk_ticket *ticket) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && REQUIRE(ticket, error) &&
                      rpc_wait_any(&client->rpc, api_deadline(timeout_ms), &ticket->id, error));
}

bsk_status bsk_completion_fd(bsk_client *client, int *fd) {
    struct error *error = api_error();
    if (!client_check(client, error) || !REQUIRE(fd, error))
        return error->code;
    HOLD_CONNECTION(client);
    return api_status(rpc_completion_fd(&client->rpc, fd, error));
}

/* It takes no ticket, so another thread's bsk_wait_any() never sees it. */
bsk_status bsk_run(bsk_client *client, const bsk_job *job) {
    struct error *error = api_error();
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__Submit message = {MESSAGE(submit)};
    bool ok = client_check(client, error) &&
              encode_jobs(client, &arena, &job, 1, &message, NULL, error) &&
              client_call(client, &REQUEST(SUBMIT, submit, &message), error);
    arena_free(&arena);
    return api_status(ok);
}
