#include "daemon/core/session.h"

#include "daemon/core/buffer.h"
#include "daemon/core/doorbell.h"
#include "daemon/core/model.h"
#include "daemon/core/reservation.h"
#include "daemon/core/weight.h"
#include "daemon/log.h"

#include <stdlib.h>

bool session_open(struct core *core, uid_t uid, pid_t pid, struct session **session,
                  struct error *error) {
    struct account *account;
    if (!core_account(core, uid, &account, error))
        return false;
    struct session *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    if (!account_charge(account, QUOTA_CONNECTIONS, 1, error)) {
        free(made);
        return false;
    }
    *made = (struct session){.core = core, .account = account, .pid = pid, .references = 1};

    *session = made;
    return true;
}

void session_unref(struct session *session) {
    if (--session->references)
        return;
    free(session->name);
    free(session);
}

void session_close(struct session *session) {
    session->connection = NULL;
    session->customer.gone = true;
    if (session->device) {
        log_debug("process %d has left", session->pid);
        session->device->clients--;
        launcher_count_client(session->device->launcher, session->customer.tenant.priority, -1);
        table_remove(&session->core->sessions, session->id);
    }
    plan_destroy_all(session);
    doorbells_close(session);
    buffer_remove_all(session);
    reservation_forget_all(session);
    model_close_all(session);
    weight_close_all(session);
    account_refund(session->account, QUOTA_CONNECTIONS, 1);
    session_unref(session);
}

struct request request_begin(struct session *session, uint64_t id) {
    session->references++;
    core_begin_work(session->core);
    return (struct request){session, id};
}

void request_answer_with(struct request request, Wire__Reply *reply, int fd) {
    struct core *core = request.session->core;
    reply->id = request.id;
    if (request.session->connection)
        request.session->send(request.session->connection, reply, fd);
    session_unref(request.session);
    core_end_work(core);
}

void request_answer(struct request request, Wire__Reply *reply) {
    request_answer_with(request, reply, -1);
}

void request_succeed(struct request request) {
    request_answer(request, &(Wire__Reply){MESSAGE(reply)});
}

void request_created(struct request request, uint64_t id) {
    Wire__Id created = {MESSAGE(id), .id = id};
    request_answer(request, &REPLY(CREATED, created, &created));
}

void request_fail(struct request request, const struct error *error) {
    Wire__Error failure = protocol_error(error);
    request_answer(request, &REPLY(ERROR, error, &failure));
}
