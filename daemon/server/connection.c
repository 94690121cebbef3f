#include "daemon/server/connection.h"

#include "daemon/core/dispatch.h"
#include "daemon/core/lifecycle.h"
#include "daemon/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FRAMES_A_TURN = 16,      /* then the other connections get theirs */
    BACKLOG_BYTES = 8 << 20, /* of unread replies, past which a client's requests go unread too */
    LONGEST_RETRY_MS = 128,  /* between checks that a client has read its replies */
};

struct connection {
    struct list link;
    struct connections *set;
    struct session *session; /* NULL once closed */
    struct account *charged; /* for its place, while it is in the set's `ended` */
    int socket, process;     /* the second is a pidfd, or -1 */
    struct frame_reader reader;
    struct frame_writer writer;

    /*
     * A descriptor that has yet to go, with the first byte of `writer`, and the replies that go
     * before it. Meanwhile requests go unread, so there is never a second.
     */
    struct frame_fds descriptor;
    struct frame_writer ahead;

    int watched;       /* the events that `traffic` waits for */
    bool broken;       /* a reply could not be sent; `timer` then closes the connection */
    uint64_t retry_ms; /* until the next check for unread replies */
    int open_handles;  /* of these three */
    uv_poll_t traffic, death;
    uv_timer_t timer;
};

static void on_timer(uv_timer_t *timer);

/*
 * Linux counts every descriptor that a client has not read against the daemon's RLIMIT_NOFILE, and
 * past that limit sends none to anyone. So a descriptor goes only into an empty socket, and a
 * closed connection keeps its place in the user's quota until its socket is empty.
 */
static bool has_unread_replies(const struct connection *connection) {
    int bytes;
    return ioctl(connection->socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

/* No event says that a socket has become empty. */
static void retry_later(struct connection *connection) {
    uv_timer_start(&connection->timer, on_timer, connection->retry_ms, 0);
}

static void on_handle_closed(uv_handle_t *handle) {
    struct connection *connection = handle->data;
    if (--connection->open_handles)
        return;
    close(connection->socket);
    if (connection->process >= 0)
        close(connection->process);
    frame_reader_free(&connection->reader);
    frame_writer_free(&connection->writer);
    frame_writer_free(&connection->ahead);
    frame_fds_close(&connection->descriptor);
    struct connections *set = connection->set;
    free(connection);
    set->count--;
    set->closed(set);
}

static void close_connection(struct connection *connection) {
    struct session *session = connection->session;
    struct account *account = session->account;
    connection->session = NULL;
    list_remove(&connection->link);
    /* A process that exits with a GPU closes its sockets late. */
    shutdown(connection->socket, SHUT_RDWR);
    uv_close((uv_handle_t *)&connection->traffic, on_handle_closed);
    if (connection->process >= 0)
        uv_close((uv_handle_t *)&connection->death, on_handle_closed);
    session_close(session);

    struct error ignored;
    if (!connection->set->closing && has_unread_replies(connection) &&
        account_charge(account, QUOTA_CONNECTIONS, 1, &ignored)) {
        connection->charged = account;
        list_append(&connection->set->ended, &connection->link);
        retry_later(connection);
    } else {
        uv_close((uv_handle_t *)&connection->timer, on_handle_closed);
    }
}

static void release_ended(struct connection *connection) {
    account_refund(connection->charged, QUOTA_CONNECTIONS, 1);
    list_remove(&connection->link);
    uv_close((uv_handle_t *)&connection->timer, on_handle_closed);
}

static struct frame_writer *sendable_replies(struct connection *connection) {
    return connection->descriptor.count ? &connection->ahead : &connection->writer;
}

/* One try: a client that is not reading does not get to keep us waiting. */
static void say_goodbye(struct frame_writer *writer, int socket, const struct error *reason) {
    Wire__Error message = protocol_error(reason);
    struct error ignored;
    if (frame_append(writer, &REPLY(ERROR, error, &message).base, 0, &ignored))
        frame_flush(writer, socket, NULL, &ignored);
}

static void dismiss(struct connection *connection, const struct error *reason) {
    say_goodbye(sendable_replies(connection), connection->socket, reason);
    close_connection(connection);
}

static void expel(struct connection *connection, const struct error *reason) {
    log_warning("dropping process %d of user %u: %s", connection->session->pid,
                connection->session->account->uid, reason->text);
    dismiss(connection, reason);
}

/* Core is in the middle of something when it replies, so the session must outlast this call. */
static void close_soon(struct connection *connection) {
    connection->broken = true;
    uv_timer_start(&connection->timer, on_timer, 0, 0);
}

static void on_traffic(uv_poll_t *poll, int status, int events);

static enum frame_result write_replies(struct connection *connection) {
    struct error error;
    struct frame_fds unsent = connection->descriptor;
    enum frame_result result = frame_flush(&connection->ahead, connection->socket, NULL, &error);
    if (result == FRAME_DONE && unsent.count && has_unread_replies(connection))
        return FRAME_AGAIN;
    if (result == FRAME_DONE)
        result = frame_flush(&connection->writer, connection->socket, &unsent, &error);
    if (!unsent.count)
        frame_fds_close(&connection->descriptor);
    return result;
}

static void flush(struct connection *connection) {
    enum frame_result result = write_replies(connection);
    if (result == FRAME_DONE ? connection->set->closing : result != FRAME_AGAIN)
        close_soon(connection);
    else if (connection->descriptor.count)
        retry_later(connection);
    size_t backlog = frame_backlog(sendable_replies(connection));
    bool reads = backlog < BACKLOG_BYTES && !connection->descriptor.count;
    int wanted = (reads ? UV_READABLE : 0) | (backlog ? UV_WRITABLE : 0);
    if (wanted != connection->watched)
        uv_poll_start(&connection->traffic, wanted, on_traffic);
    connection->watched = wanted;
}

static void on_timer(uv_timer_t *timer) {
    struct connection *connection = timer->data;
    struct error reason;
    connection->retry_ms = MIN(2 * connection->retry_ms, LONGEST_RETRY_MS);
    if (connection->charged) {
        if (has_unread_replies(connection))
            retry_later(connection);
        else
            release_ended(connection);
    } else if (connection->broken) {
        close_connection(connection);
    } else if (!connection->session->device) {
        error_set(&reason, BSK_PROTOCOL, "no hello came within %" PRIu64 " ms",
                  connection->set->core->config->hello_timeout_ms);
        expel(connection, &reason);
    } else {
        flush(connection);
    }
}

static bool queue_descriptor(struct connection *connection, int fd) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return false;
    connection->descriptor = (struct frame_fds){{copy}, 1};
    connection->retry_ms = 1;
    frame_writer_free(&connection->ahead);
    connection->ahead = connection->writer;
    connection->writer = (struct frame_writer){0};
    return true;
}

/* A reply with a descriptor is sent while its request is being read. */
static void send_reply(void *context, const Wire__Reply *reply, int fd) {
    struct connection *connection = context;
    struct error error;
    if ((fd >= 0 && !queue_descriptor(connection, fd)) ||
        !frame_append(&connection->writer, &reply->base, fd >= 0, &error))
        close_soon(connection);
    else if (fd >= 0 || !(connection->watched & UV_WRITABLE) ||
             frame_backlog(&connection->writer) >= BACKLOG_BYTES)
        flush(connection);
}

static void read_frames(struct connection *connection) {
    for (int i = 0; i < FRAMES_A_TURN && connection->watched & UV_READABLE; i++) {
        struct frame frame;
        struct error error;
        enum frame_result result =
            frame_read(&connection->reader, connection->socket, &frame, &error);
        if (result == FRAME_AGAIN)
            return;
        if (result == FRAME_CLOSED) {
            close_connection(connection);
            return;
        }
        if (result == FRAME_FAILED || !dispatch_frame(connection->session, &frame, &error)) {
            expel(connection, &error);
            return;
        }
        core_stay_awake(connection->set->core);
    }
}

static void on_traffic(uv_poll_t *poll, int status, int events) {
    struct connection *connection = poll->data;
    if (status < 0 || connection->broken) {
        close_connection(connection);
        return;
    }
    if (events & UV_WRITABLE)
        flush(connection);
    if (events & UV_READABLE)
        read_frames(connection);
}

static void on_death(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    close_connection(poll->data);
}

/* A child that has inherited the socket would hide its parent's death. */
static void watch_process(struct connection *connection, pid_t pid) {
    connection->process = (int)syscall(SYS_pidfd_open, pid, 0);
    if (connection->process < 0)
        return; /* another PID namespace, or an old kernel: the socket alone must tell */
    if (uv_poll_init(connection->set->core->loop, &connection->death, connection->process)) {
        close(connection->process);
        connection->process = -1;
        return;
    }
    connection->death.data = connection;
    connection->open_handles++;
    uv_poll_start(&connection->death, UV_READABLE, on_death);
}

static bool serve(struct connections *set, int socket, struct session *session,
                  struct error *error) {
    uv_loop_t *loop = set->core->loop;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return fail_no_memory(error);
    *connection = (struct connection){
        .set = set, .session = session, .socket = socket, .retry_ms = 1, .open_handles = 2};
    int status = uv_poll_init(loop, &connection->traffic, socket);
    if (status) {
        free(connection);
        return fail(error, BSK_SYSTEM, "cannot watch the socket: %s", uv_strerror(status));
    }
    uv_timer_init(loop, &connection->timer);
    connection->traffic.data = connection->timer.data = connection;
    uv_timer_start(&connection->timer, on_timer, set->core->config->hello_timeout_ms, 0);
    watch_process(connection, session->pid);
    session->send = send_reply;
    session->connection = connection;
    list_append(&set->all, &connection->link);
    set->count++;
    flush(connection);
    return true;
}

static bool admit(struct connections *set, int socket, struct error *error) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    struct session *session;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return fail_errno(error, "cannot identify the client");
    if (!session_open(set->core, peer.uid, peer.pid, &session, error))
        return false;
    if (serve(set, socket, session, error))
        return true;
    session_close(session);
    return false;
}

void connections_add(struct connections *set, int socket) {
    struct error error;
    if (admit(set, socket, &error))
        return;
    struct frame_writer writer = {0};
    say_goodbye(&writer, socket, &error);
    frame_writer_free(&writer);
    close(socket);
}

void connections_finish(struct connections *set) {
    set->closing = true;
    list_for_each (link, &set->ended)
        release_ended(CONTAINER_OF(link, struct connection, link));
    list_for_each (link, &set->all)
        flush(CONTAINER_OF(link, struct connection, link));
}

void connections_dismiss(struct connections *set, const struct error *reason) {
    list_for_each (link, &set->all)
        dismiss(CONTAINER_OF(link, struct connection, link), reason);
}
