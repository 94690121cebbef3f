#include "client/lib/socket.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 10 };

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all_sockets = {&all_sockets, &all_sockets};

static void lock_all(void) {
    pthread_mutex_lock(&all_lock);
}

static void unlock_all(void) {
    pthread_mutex_unlock(&all_lock);
}

/* Or the child would keep its parent's connections open, and could read their replies. */
static void close_all_in_child(void) {
    for (struct list *link; (link = list_pop(&all_sockets));) {
        struct client_socket *socket = CONTAINER_OF(link, struct client_socket, link);
        close(socket->fd);
        socket->fd = -1;
    }
    unlock_all();
}

static void watch_forks(void) {
    pthread_atfork(lock_all, unlock_all, close_all_in_child);
}

static bool explain_refusal(const char *path, struct error *error) {
    if (errno == ENOENT || errno == ECONNREFUSED)
        return fail(error, BSK_UNAVAILABLE,
                    "no daemon is listening on %s; start bskd, or set BSK_SOCKET to its socket",
                    path);
    if (errno == EAGAIN)
        return fail(error, BSK_UNAVAILABLE, "the daemon on %s accepted nobody for %d s", path,
                    CONNECT_SECONDS);
    if (errno == EACCES)
        return fail(error, BSK_DENIED, "this user may not use %s; join the socket's group", path);
    return fail_errno(error, "cannot connect to %s", path);
}

bool socket_connect(struct client_socket *client, const struct sockaddr_un *address,
                    struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_all();
    *client = (struct client_socket){.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    if (client->fd >= 0)
        list_append(&all_sockets, &client->link);
    unlock_all();
    if (client->fd < 0)
        return fail_errno(error, "cannot create a socket");

    const struct timeval patience = {.tv_sec = CONNECT_SECONDS};
    setsockopt(client->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    while (connect(client->fd, (const struct sockaddr *)address, sizeof *address)) {
        if (errno != EINTR) {
            explain_refusal(address->sun_path, error);
            socket_close(client);
            return false;
        }
    }
    return true;
}

void socket_close(struct client_socket *socket) {
    lock_all();
    list_remove(&socket->link);
    close(socket->fd);
    unlock_all();
    frame_reader_free(&socket->reader);
    frame_writer_free(&socket->writer);
}

bool socket_take_over(struct client_socket *socket, struct client_socket *from,
                      struct error *error) {
    if (dup3(from->fd, socket->fd, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot copy a descriptor");
    frame_reader_free(&socket->reader);
    frame_writer_free(&socket->writer);
    socket->reader = from->reader;
    from->reader = (struct frame_reader){0};
    from->is_taken = true;
    return true;
}

static void wait_for(const struct client_socket *socket, short events, int64_t deadline) {
    struct pollfd watch = {.fd = socket->fd, .events = events};
    struct timespec left = clock_timespec(max64(deadline - clock_now(), 0));
    ppoll(&watch, 1, deadline == NEVER ? NULL : &left, NULL);
}

enum frame_result socket_send(struct client_socket *socket, const ProtobufCMessage *message, int fd,
                              struct error *error) {
    struct frame_fds fds = {.fd = {fd}, .count = fd >= 0};
    if (!frame_append(&socket->writer, message, fds.count, error))
        return FRAME_FAILED;
    enum frame_result result;
    while ((result = frame_flush(&socket->writer, socket->fd, &fds, error)) == FRAME_AGAIN)
        wait_for(socket, POLLOUT, NEVER);
    if (result != FRAME_DONE) { /* half a frame may be out, so nothing may follow it */
        frame_writer_free(&socket->writer);
        shutdown(socket->fd, SHUT_WR);
    }
    return result;
}

enum frame_result socket_receive(struct client_socket *socket, int64_t deadline,
                                 struct frame *frame, struct error *error) {
    int64_t sleep_at = clock_now() + CLIENT_SPIN_NS;
    for (;;) {
        enum frame_result result = frame_read(&socket->reader, socket->fd, frame, error);
        int64_t now = clock_now();
        if (result != FRAME_AGAIN || now >= deadline)
            return result;
        if (now < sleep_at)
            sched_yield();
        else
            wait_for(socket, POLLIN, deadline);
    }
}
