#include "daemon/core/session.h"

#include <stdlib.h>

void session_unref(struct session *session) {
    if (--session->references)
        return;
    free(session->name);
    free(session);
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
