#include "client/lib/channel.h"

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
    bool is_ticket, answered;
    struct timing timing;
    struct answer answer; /* no reply: the channel failed */
};

void answer_free(struct answer *answer) {
    arena_free(&answer->arena);
    frame_fds_close(&answer->fds);
}

bool channel_open(struct channel *channel, const struct sockaddr_un *address, struct error *error) {
    *channel = (struct channel){.send_lock = PTHREAD_MUTEX_INITIALIZER,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .completion_fd = -1};
    list_init(&channel->completed);
    return socket_connect(&channel->socket, address, error);
}

bool channel_check_process(const struct channel *channel, struct error *error) {
    return channel->socket.fd >= 0 ||
           fail(error, BSK_UNAVAILABLE, "a connection does not survive fork(); connect again");
}

/* ---- With the lock held ---- */

static bool any_completed(const struct channel *channel, uint64_t unused) {
    (void)unused;
    return !list_empty(&channel->completed);
}

static void update_completion_fd(struct channel *channel) {
    bool readable = any_completed(channel, 0) || channel->failure.code;
    if (channel->completion_fd < 0 || readable == channel->signalled)
        return;
    eventfd_t ignored;
    if (readable)
        eventfd_write(channel->completion_fd, 1);
    else
        eventfd_read(channel->completion_fd, &ignored);
    channel->signalled = readable;
}

static void mark_answered(struct channel *channel, struct call *call) {
    call->answered = true;
    channel->unanswered--;
    if (call->is_ticket)
        list_append(&channel->completed, &call->link);
}

static void fail_channel(struct channel *channel, const struct error *cause) {
    channel->failure = *cause;
    shutdown(channel->socket.fd, SHUT_RDWR);
    for (size_t i = 0; i < channel->calls.count; i++) {
        struct call *call = channel->calls.entries[i].value;
        if (!call->answered)
            mark_answered(channel, call);
    }
}

static bool reply_succeeded(const Wire__Reply *reply, struct error *error) {
    if (reply->body_case != WIRE__REPLY__BODY_ERROR)
        return true;
    bsk_status code = (bsk_status)reply->error->code;
    return fail(error, code == BSK_OK ? BSK_PROTOCOL : code, "%s", reply->error->text);
}

/* Takes `answer`, unless it fails. */
static bool deliver(struct channel *channel, const struct answer *answer, struct error *error) {
    struct call *call = table_find(&channel->calls, answer->reply->id);
    if (!call || call->answered)
        return reply_succeeded(answer->reply, error) &&
               fail(error, BSK_PROTOCOL, "the daemon answered a request that is not open");
    call->answer = *answer;
    mark_answered(channel, call);
    return true;
}

/* Drops the lock while it reads. False if nothing came by the deadline. */
static bool read_reply(struct channel *channel, int64_t deadline) {
    struct frame frame;
    struct answer answer = {.arena.cap = PROTOCOL_DECODED_BYTES};
    struct error error = {BSK_UNAVAILABLE, "the daemon has closed the connection"};
    channel->reading = true;
    pthread_mutex_unlock(&channel->lock);
    enum frame_result result = socket_receive(&channel->socket, deadline, &frame, &error);
    if (result == FRAME_DONE) {
        answer.fds = frame.fds;
        answer.reply = protocol_decode(&wire__reply__descriptor, frame.message, frame.size,
                                       &answer.arena, &error);
    }
    pthread_mutex_lock(&channel->lock);
    channel->reading = false;
    if (result != FRAME_AGAIN && !(answer.reply && deliver(channel, &answer, &error))) {
        answer_free(&answer);
        fail_channel(channel, &error);
    }
    update_completion_fd(channel);
    pthread_cond_broadcast(&channel->changed);
    return result != FRAME_AGAIN;
}

static bool wait_for_reader(struct channel *channel, int64_t deadline) {
    struct timespec until = clock_timespec(deadline);
    return deadline == NEVER ? !pthread_cond_wait(&channel->changed, &channel->lock)
                             : !pthread_cond_clockwait(&channel->changed, &channel->lock,
                                                       CLOCK_MONOTONIC, &until);
}

typedef bool condition(const struct channel *channel, uint64_t id);

/* Returns when the condition holds, the channel has failed or the deadline has passed. */
static void await(struct channel *channel, condition *holds, uint64_t id, int64_t deadline) {
    bool in_time = true;
    while (in_time && !holds(channel, id) && !channel->failure.code)
        in_time =
            channel->reading ? wait_for_reader(channel, deadline) : read_reply(channel, deadline);
}

static bool is_settled(const struct channel *channel, uint64_t id) {
    const struct call *call = table_find(&channel->calls, id);
    return !call || call->answered;
}

static bool all_answered(const struct channel *channel, uint64_t unused) {
    (void)unused;
    return channel->unanswered == 0;
}

static bool never(const struct channel *channel, uint64_t unused) {
    (void)channel;
    (void)unused;
    return false;
}

static bool check_alive(const struct channel *channel, struct error *error) {
    if (channel->failure.code)
        *error = channel->failure;
    return !channel->failure.code;
}

static bool add_call(struct channel *channel, struct call *call, struct error *error) {
    if (!check_alive(channel, error))
        return false;
    if (call->is_ticket && channel->tickets == PROTOCOL_MAX_TICKETS)
        return fail(error, BSK_LIMIT, "%d submissions await bsk_wait(), which is the limit",
                    PROTOCOL_MAX_TICKETS);
    static _Atomic uint64_t last_id; /* the process's, so that a ticket means nothing elsewhere */
    call->id = ++last_id;
    if (!table_insert(&channel->calls, call->id, call, error))
        return false;
    channel->tickets += call->is_ticket;
    channel->unanswered++;
    return true;
}

static void remove_call(struct channel *channel, struct call *call) {
    table_remove(&channel->calls, call->id);
    list_remove(&call->link);
    channel->tickets -= call->is_ticket;
    channel->unanswered -= !call->answered;
    update_completion_fd(channel);
    answer_free(&call->answer);
    free(call);
}

static bool call_succeeded(const struct channel *channel, const struct call *call,
                           Wire__Reply__BodyCase expected, struct error *error) {
    const Wire__Reply *reply = call->answer.reply;
    if (!reply)
        return check_alive(channel, error) && fail(error, BSK_TIMEOUT, "the daemon did not answer");
    return reply_succeeded(reply, error) &&
           (reply->body_case == expected || expected == WIRE__REPLY__BODY__NOT_SET ||
            fail(error, BSK_PROTOCOL, "the daemon's reply is of the wrong kind"));
}

static bool retire(struct channel *channel, struct call *call, struct error *error) {
    struct timing timing = call->timing;
    bool ok = call_succeeded(
        channel, call, timing.seconds ? WIRE__REPLY__BODY_TIMINGS : WIRE__REPLY__BODY__NOT_SET,
        error);
    if (ok && timing.seconds) {
        const Wire__Timings *timings = call->answer.reply->timings;
        for (size_t i = 0; i < timing.count && i < timings->n_job_ns; i++)
            timing.seconds[i] = (double)timings->job_ns[i] / SECOND;
    }
    remove_call(channel, call);
    return ok;
}

/* ---- Without it ---- */

static enum frame_result send_request(struct channel *channel, const Wire__Request *request, int fd,
                                      struct error *error) {
    pthread_mutex_lock(&channel->send_lock);
    enum frame_result result = socket_send(&channel->socket, &request->base, fd, error);
    pthread_mutex_unlock(&channel->send_lock);
    return result;
}

void channel_tell(struct channel *channel, Wire__Request *request) {
    struct error ignored;
    request->id = UINT64_MAX;
    if (poll(&(struct pollfd){channel->socket.fd, POLLOUT}, 1, 0) == 1)
        send_request(channel, request, -1, &ignored);
}

/* If the daemon has gone, this still succeeds: whoever waits then reads why. */
static bool send_call(struct channel *channel, struct call start, Wire__Request *request, int fd,
                      struct error *error) {
    struct call *call = malloc(sizeof *call);
    if (!call)
        return fail_no_memory(error);
    *call = start;
    list_init(&call->link);
    pthread_mutex_lock(&channel->lock);
    bool added = add_call(channel, call, error);
    request->id = call->id;
    pthread_mutex_unlock(&channel->lock);
    if (!added) {
        free(call);
        return false;
    }

    if (send_request(channel, request, fd, error) != FRAME_FAILED)
        return true;
    pthread_mutex_lock(&channel->lock);
    call = table_find(&channel->calls, request->id);
    if (call)
        remove_call(channel, call);
    pthread_mutex_unlock(&channel->lock);
    return false;
}

bool channel_call(struct channel *channel, Wire__Request *request, int fd,
                  Wire__Reply__BodyCase expected, int64_t deadline, struct answer *answer,
                  struct error *error) {
    if (!send_call(channel, (struct call){0}, request, fd, error))
        return false;
    pthread_mutex_lock(&channel->lock);
    await(channel, is_settled, request->id, deadline);
    struct call *call = table_find(&channel->calls, request->id);
    bool ok = call_succeeded(channel, call, expected, error);
    if (ok && answer) {
        *answer = call->answer;
        call->answer = (struct answer){0};
    }
    remove_call(channel, call);
    pthread_mutex_unlock(&channel->lock);
    return ok;
}

bool channel_start(struct channel *channel, Wire__Request *request, struct timing timing,
                   uint64_t *ticket, struct error *error) {
    if (!send_call(channel, (struct call){.is_ticket = true, .timing = timing}, request, -1, error))
        return false;
    *ticket = request->id;
    return true;
}

bool channel_wait(struct channel *channel, uint64_t ticket, int64_t deadline, struct error *error) {
    pthread_mutex_lock(&channel->lock);
    await(channel, is_settled, ticket, deadline);
    struct call *call = table_find(&channel->calls, ticket);
    bool ok = false;
    if (!call || !call->is_ticket)
        error_set(error, BSK_NOT_FOUND, "ticket %" PRIu64 " is retired, or not this client's",
                  ticket);
    else if (!call->answered)
        error_set(error, BSK_TIMEOUT, "the submission has not completed yet");
    else
        ok = retire(channel, call, error);
    pthread_mutex_unlock(&channel->lock);
    return ok;
}

bool channel_wait_any(struct channel *channel, int64_t deadline, uint64_t *ticket,
                      struct error *error) {
    pthread_mutex_lock(&channel->lock);
    await(channel, any_completed, 0, deadline);
    bool ok =
        any_completed(channel, 0) ||
        (check_alive(channel, error) && fail(error, BSK_TIMEOUT, "no submission has completed"));
    if (ok)
        *ticket = CONTAINER_OF(channel->completed.next, struct call, link)->id;
    pthread_mutex_unlock(&channel->lock);
    return ok;
}

void channel_await_failure(struct channel *channel, struct error *error) {
    pthread_mutex_lock(&channel->lock);
    await(channel, never, 0, NEVER);
    *error = channel->failure;
    pthread_mutex_unlock(&channel->lock);
}

static void *pump(void *channel) {
    struct error ignored;
    channel_await_failure(channel, &ignored);
    return NULL;
}

static bool start_pump(struct channel *channel, struct error *error) {
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return fail_errno(error, "cannot create a descriptor");
    if (!thread_start(&channel->pump, pump, channel, error)) {
        close(fd);
        return false;
    }
    channel->completion_fd = fd;
    update_completion_fd(channel);
    return true;
}

bool channel_completion_fd(struct channel *channel, int *fd, struct error *error) {
    pthread_mutex_lock(&channel->lock);
    bool ok = channel->completion_fd >= 0 || start_pump(channel, error);
    if (ok)
        *fd = channel->completion_fd;
    pthread_mutex_unlock(&channel->lock);
    return ok;
}

void channel_drain(struct channel *channel) {
    pthread_mutex_lock(&channel->lock);
    await(channel, all_answered, 0, NEVER);
    pthread_mutex_unlock(&channel->lock);
}

void channel_close(struct channel *channel) {
    channel_drain(channel);
    shutdown(channel->socket.fd, SHUT_RDWR);
    if (channel->completion_fd >= 0) {
        pthread_join(channel->pump, NULL);
        close(channel->completion_fd);
    }
    socket_close(&channel->socket);
    for (struct call *call; (call = table_pop(&channel->calls));) {
        answer_free(&call->answer);
        free(call);
    }
    table_free(&channel->calls);
}
