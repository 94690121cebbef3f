#include "client/lib/rpc.h"

#include "base/clock.h"
#include "client/lib/thread.h"

#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

struct call {
    struct list link; /* in `completed` */
    uint64_t id;
    bool is_ticket, finished;
    struct job_times times;
    struct response response; /* no reply: the connection failed */
};

void response_free(struct response *response) {
    arena_free(&response->arena);
    frame_fds_close(&response->fds);
}

bool rpc_open(struct rpc *rpc, const struct sockaddr_un *address, struct error *error) {
    *rpc = (struct rpc){.send_lock = PTHREAD_MUTEX_INITIALIZER,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER,
                        .completion_fd = -1};
    list_init(&rpc->completed);
    return socket_connect(&rpc->socket, address, error);
}

bool rpc_check_process(const struct rpc *rpc, struct error *error) {
    return rpc->socket.fd >= 0 ||
           fail(error, BSK_UNAVAILABLE, "a connection does not survive fork(); connect again");
}

/* ---- With the lock held ---- */

static bool any_completed(const struct rpc *rpc, uint64_t unused) {
    (void)unused;
    return !list_empty(&rpc->completed);
}

static void update_completion_fd(struct rpc *rpc) {
    bool readable = any_completed(rpc, 0) || rpc->failure.code;
    if (rpc->completion_fd < 0 || readable == rpc->signalled)
        return;
    eventfd_t ignored;
    if (readable)
        eventfd_write(rpc->completion_fd, 1);
    else
        eventfd_read(rpc->completion_fd, &ignored);
    rpc->signalled = readable;
}

static void mark_finished(struct rpc *rpc, struct call *call) {
    call->finished = true;
    rpc->pending--;
    if (call->is_ticket)
        list_append(&rpc->completed, &call->link);
}

static void fail_all_calls(struct rpc *rpc, const struct error *cause) {
    rpc->failure = *cause;
    shutdown(rpc->socket.fd, SHUT_RDWR);
    for (size_t i = 0; i < rpc->calls.count; i++) {
        struct call *call = rpc->calls.entries[i].value;
        if (!call->finished)
            mark_finished(rpc, call);
    }
}

static bool reply_succeeded(const Wire__Reply *reply, struct error *error) {
    if (reply->body_case != WIRE__REPLY__BODY_ERROR)
        return true;
    bsk_status code = (bsk_status)reply->error->code;
    return fail(error, code == BSK_OK ? BSK_PROTOCOL : code, "%s", reply->error->text);
}

/* Takes `response`, unless it fails. */
static bool deliver(struct rpc *rpc, const struct response *response, struct error *error) {
    struct call *call = table_find(&rpc->calls, response->reply->id);
    if (!call || call->finished)
        return reply_succeeded(response->reply, error) &&
               fail(error, BSK_PROTOCOL, "the daemon answered a request that is not open");
    call->response = *response;
    rpc->is_refused |= response->reply->body_case == WIRE__REPLY__BODY_ERROR &&
                       response->reply->error->code == BSK_UNAVAILABLE;
    mark_finished(rpc, call);
    return true;
}

/* Drops the lock while it reads. False if nothing came by the deadline. */
static bool read_reply(struct rpc *rpc, int64_t deadline) {
    struct frame frame;
    struct response response = {.arena.cap = PROTOCOL_DECODED_BYTES};
    struct error error = {BSK_UNAVAILABLE, "the daemon has closed the connection"};
    rpc->reading = true;
    pthread_mutex_unlock(&rpc->lock);
    enum frame_result result = socket_receive(&rpc->socket, deadline, &frame, &error);
    if (result == FRAME_DONE) {
        response.fds = frame.fds;
        response.reply = protocol_decode(&wire__reply__descriptor, frame.message, frame.size,
                                         &response.arena, &error);
    }
    pthread_mutex_lock(&rpc->lock);
    rpc->reading = false;
    if (result != FRAME_AGAIN && !(response.reply && deliver(rpc, &response, &error))) {
        response_free(&response);
        fail_all_calls(rpc, &error);
    }
    update_completion_fd(rpc);
    pthread_cond_broadcast(&rpc->changed);
    return result != FRAME_AGAIN;
}

static bool wait_for_reader(struct rpc *rpc, int64_t deadline) {
    struct timespec until = clock_timespec(deadline);
    return deadline == NEVER
               ? !pthread_cond_wait(&rpc->changed, &rpc->lock)
               : !pthread_cond_clockwait(&rpc->changed, &rpc->lock, CLOCK_MONOTONIC, &until);
}

typedef bool condition(const struct rpc *rpc, uint64_t id);

/* Returns when the condition holds, the connection has failed or the deadline has passed. */
static void await(struct rpc *rpc, condition *holds, uint64_t id, int64_t deadline) {
    bool in_time = true;
    while (in_time && !holds(rpc, id) && !rpc->failure.code)
        in_time = rpc->reading ? wait_for_reader(rpc, deadline) : read_reply(rpc, deadline);
}

static bool is_finished(const struct rpc *rpc, uint64_t id) {
    const struct call *call = table_find(&rpc->calls, id);
    return !call || call->finished;
}

static bool none_pending(const struct rpc *rpc, uint64_t unused) {
    (void)unused;
    return rpc->pending == 0;
}

static bool never(const struct rpc *rpc, uint64_t unused) {
    (void)rpc;
    (void)unused;
    return false;
}

static bool check_alive(const struct rpc *rpc, struct error *error) {
    if (rpc->failure.code)
        *error = rpc->failure;
    return !rpc->failure.code;
}

static bool add_call(struct rpc *rpc, struct call *call, struct error *error) {
    if (!check_alive(rpc, error))
        return false;
    if (call->is_ticket && rpc->tickets == PROTOCOL_MAX_TICKETS)
        return fail(error, BSK_LIMIT, "%d submissions await bsk_wait(), which is the limit",
                    PROTOCOL_MAX_TICKETS);
    static _Atomic uint64_t last_id; /* the process's, so that a ticket means nothing elsewhere */
    call->id = ++last_id;
    if (!table_insert(&rpc->calls, call->id, call, error))
        return false;
    rpc->tickets += call->is_ticket;
    rpc->pending++;
    return true;
}

static void remove_call(struct rpc *rpc, struct call *call) {
    table_remove(&rpc->calls, call->id);
    list_remove(&call->link);
    rpc->tickets -= call->is_ticket;
    rpc->pending -= !call->finished;
    update_completion_fd(rpc);
    response_free(&call->response);
    free(call);
}

static bool call_succeeded(const struct rpc *rpc, const struct call *call,
                           Wire__Reply__BodyCase expected, struct error *error) {
    const Wire__Reply *reply = call->response.reply;
    if (!reply)
        return check_alive(rpc, error) &&
               (call->finished
                    ? fail(error, BSK_RESTARTED, "a restart of the daemon cut the request off")
                    : fail(error, BSK_TIMEOUT, "the daemon did not answer"));
    return reply_succeeded(reply, error) &&
           (reply->body_case == expected || expected == WIRE__REPLY__BODY__NOT_SET ||
            fail(error, BSK_PROTOCOL, "the daemon's reply is of the wrong kind"));
}

static bool retire(struct rpc *rpc, struct call *call, struct error *error) {
    struct job_times times = call->times;
    bool ok = call_succeeded(
        rpc, call, times.seconds ? WIRE__REPLY__BODY_TIMINGS : WIRE__REPLY__BODY__NOT_SET, error);
    if (ok && times.seconds) {
        const Wire__Timings *timings = call->response.reply->timings;
        for (size_t i = 0; i < times.count && i < timings->n_job_ns; i++)
            times.seconds[i] = (double)timings->job_ns[i] / SECOND;
    }
    remove_call(rpc, call);
    return ok;
}

/* ---- Without it ---- */

void rpc_notify(struct rpc *rpc, Wire__Request *request) {
    struct error ignored;
    request->id = UINT64_MAX;
    if (poll(&(struct pollfd){rpc->socket.fd, POLLOUT}, 1, 0) != 1)
        return;
    pthread_mutex_lock(&rpc->send_lock);
    socket_send(&rpc->socket, &request->base, -1, &ignored);
    pthread_mutex_unlock(&rpc->send_lock);
}

/* If the daemon has gone, this still succeeds: whoever waits then reads why. */
static bool send_call(struct rpc *rpc, struct call start, Wire__Request *request, int fd,
                      struct error *error) {
    struct call *call = malloc(sizeof *call);
    if (!call)
        return fail_no_memory(error);
    *call = start;
    list_init(&call->link);
    pthread_mutex_lock(&rpc->send_lock); /* so that it goes on the connection that it is added to */
    pthread_mutex_lock(&rpc->lock);
    bool added = add_call(rpc, call, error);
    request->id = call->id;
    pthread_mutex_unlock(&rpc->lock);
    bool sent = added && socket_send(&rpc->socket, &request->base, fd, error) != FRAME_FAILED;
    pthread_mutex_unlock(&rpc->send_lock);
    if (!added)
        free(call);
    if (sent || !added)
        return sent;

    pthread_mutex_lock(&rpc->lock);
    call = table_find(&rpc->calls, request->id);
    if (call)
        remove_call(rpc, call);
    pthread_mutex_unlock(&rpc->lock);
    return false;
}

bool rpc_call(struct rpc *rpc, Wire__Request *request, int fd, Wire__Reply__BodyCase expected,
              int64_t deadline, struct response *response, struct error *error) {
    if (!send_call(rpc, (struct call){0}, request, fd, error))
        return false;
    pthread_mutex_lock(&rpc->lock);
    await(rpc, is_finished, request->id, deadline);
    struct call *call = table_find(&rpc->calls, request->id);
    bool ok = call_succeeded(rpc, call, expected, error);
    if (ok && response) {
        *response = call->response;
        call->response = (struct response){0};
    }
    remove_call(rpc, call);
    pthread_mutex_unlock(&rpc->lock);
    return ok;
}

bool rpc_start(struct rpc *rpc, Wire__Request *request, struct job_times times, uint64_t *ticket,
               struct error *error) {
    if (!send_call(rpc, (struct call){.is_ticket = true, .times = times}, request, -1, error))
        return false;
    *ticket = request->id;
    return true;
}

bool rpc_wait(struct rpc *rpc, uint64_t ticket, int64_t deadline, struct error *error) {
    pthread_mutex_lock(&rpc->lock);
    await(rpc, is_finished, ticket, deadline);
    struct call *call = table_find(&rpc->calls, ticket);
    bool ok = false;
    if (!call || !call->is_ticket)
        error_set(error, BSK_NOT_FOUND, "ticket %" PRIu64 " is retired, or not this client's",
                  ticket);
    else if (!call->finished)
        error_set(error, BSK_TIMEOUT, "the submission has not completed yet");
    else
        ok = retire(rpc, call, error);
    pthread_mutex_unlock(&rpc->lock);
    return ok;
}

bool rpc_wait_any(struct rpc *rpc, int64_t deadline, uint64_t *ticket, struct error *error) {
    pthread_mutex_lock(&rpc->lock);
    await(rpc, any_completed, 0, deadline);
    bool ok = any_completed(rpc, 0) ||
              (check_alive(rpc, error) && fail(error, BSK_TIMEOUT, "no submission has completed"));
    if (ok)
        *ticket = CONTAINER_OF(rpc->completed.next, struct call, link)->id;
    pthread_mutex_unlock(&rpc->lock);
    return ok;
}

bool rpc_is_ending(struct rpc *rpc) {
    pthread_mutex_lock(&rpc->lock);
    bool is_known = rpc->failure.code || rpc->is_refused;
    pthread_mutex_unlock(&rpc->lock);
    return is_known || poll(&(struct pollfd){rpc->socket.fd, POLLRDHUP}, 1, 0) == 1;
}

bool rpc_await_failure(struct rpc *rpc, int64_t deadline, struct error *reason) {
    pthread_mutex_lock(&rpc->lock);
    await(rpc, never, 0, deadline);
    bool has_failed = !check_alive(rpc, reason);
    pthread_mutex_unlock(&rpc->lock);
    return has_failed;
}

static void *read_until_failure(void *rpc) {
    struct error ignored;
    rpc_await_failure(rpc, NEVER, &ignored);
    return NULL;
}

/* With the lock held. */
static bool start_reader_thread(struct rpc *rpc, struct error *error) {
    if (rpc->completion_fd < 0)
        rpc->completion_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (rpc->completion_fd < 0)
        return fail_errno(error, "cannot create a descriptor");
    update_completion_fd(rpc);
    rpc->has_reader_thread = thread_start(&rpc->reader_thread, read_until_failure, rpc, error);
    return rpc->has_reader_thread;
}

/* The connection must have ended. */
static void join_reader_thread(struct rpc *rpc) {
    if (rpc->has_reader_thread)
        pthread_join(rpc->reader_thread, NULL);
    rpc->has_reader_thread = false;
}

bool rpc_completion_fd(struct rpc *rpc, int *fd, struct error *error) {
    pthread_mutex_lock(&rpc->lock);
    bool ok = rpc->has_reader_thread || start_reader_thread(rpc, error);
    if (ok)
        *fd = rpc->completion_fd;
    pthread_mutex_unlock(&rpc->lock);
    return ok;
}

/* The reader thread waits for the lock, so it sees only how this ends. */
bool rpc_take_socket(struct rpc *rpc, struct rpc *from, struct error *error) {
    join_reader_thread(rpc);
    pthread_mutex_lock(&rpc->send_lock);
    pthread_mutex_lock(&rpc->lock);
    bool ok = (rpc->completion_fd < 0 || start_reader_thread(rpc, error)) &&
              socket_take_over(&rpc->socket, &from->socket, error);
    if (ok) {
        rpc->failure = (struct error){0};
        rpc->is_refused = false;
        update_completion_fd(rpc);
    }
    pthread_mutex_unlock(&rpc->lock);
    pthread_mutex_unlock(&rpc->send_lock);
    return ok;
}

void rpc_drain(struct rpc *rpc) {
    pthread_mutex_lock(&rpc->lock);
    await(rpc, none_pending, 0, NEVER);
    pthread_mutex_unlock(&rpc->lock);
}

void rpc_close(struct rpc *rpc) {
    rpc_drain(rpc);
    if (!rpc->socket.is_taken)
        shutdown(rpc->socket.fd, SHUT_RDWR);
    join_reader_thread(rpc);
    if (rpc->completion_fd >= 0)
        close(rpc->completion_fd);
    socket_close(&rpc->socket);
    for (struct call *call; (call = table_pop(&rpc->calls));) {
        response_free(&call->response);
        free(call);
    }
    table_free(&rpc->calls);
}
