#include "daemon/core/session.h"

#include <inttypes.h>
#include <stdlib.h>

void session_unref(struct session *session) {
    if (--session->references)
        return;
    free(session->name);
    free(session);
}

void session_explain_lack(const struct session *session, const char *kind, uint64_t id,
                          struct error *error) {
    const struct core *core = session->core;
    if (session->has_reconnected && id && (id <= core->instance || id > core->last_id))
        error_set(error, BSK_RESTARTED,
                  "the %s did not outlive a restart of the daemon; open or create it again", kind);
    else
        error_set(error, BSK_NOT_FOUND, "this connection has no %s %" PRIu64, kind, id);
}

struct request request_begin(struct session *session, const Wire__Request *message) {
    session->references++;
    core_begin_work(session->core);
    return (struct request){session, message->id, message->former_id};
}

bool request_new_id(struct request request, const struct table *table, uint64_t *id,
                    struct error *error) {
    *id = request.former_id ? request.former_id : core_new_id(request.session->core);
    return !table_find(table, *id) ||
           fail(error, BSK_INVALID, "this connection uses the id %" PRIu64 " already", *id);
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

void request_conclude(struct request request, struct outcome outcome) {
    Wire__Id created = {MESSAGE(id), .id = outcome.created};
    Wire__Reply reply =
        outcome.created ? REPLY(CREATED, created, &created) : (Wire__Reply){MESSAGE(reply)};
    reply.has_subject = outcome.subject != 0;
    reply.subject = outcome.subject;
    request_answer(request, &reply);
}

struct waiting_answer {
    struct list link;
    struct request request;
    struct outcome outcome;
};

/* With no memory to wait in, it answers a little early. */
void request_conclude_once_kept(struct request request, struct outcome outcome) {
    struct keeping *keeping = &request.session->core->keeping;
    struct waiting_answer *answer = keeping->update ? malloc(sizeof *answer) : NULL;
    if (answer) {
        *answer = (struct waiting_answer){.request = request, outcome};
        list_append(&keeping->answers, &answer->link);
    }
    if (keeping->update)
        keeping->update(keeping->context);
    if (!answer)
        request_conclude(request, outcome);
}

void request_send_answers(struct list *answers) {
    for (struct list *link; (link = list_pop(answers));) {
        struct waiting_answer *answer = CONTAINER_OF(link, struct waiting_answer, link);
        request_conclude(answer->request, answer->outcome);
        free(answer);
    }
}

void request_fail(struct request request, const struct error *error) {
    Wire__Error failure = protocol_error(error);
    request_answer(request, &REPLY(ERROR, error, &failure));
}
