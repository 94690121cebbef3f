#include "daemon/server/listener.h"

#include "proto/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* The lock file stays behind: removing it would let two daemons lock two different files. */
static bool take_lock(struct listener *listener, struct error *error) {
    const char *path = listener->address.sun_path;
    struct sockaddr_un copy = listener->address;
    mkdir(dirname(copy.sun_path), 0755); /* if this matters and fails, open() says why */
    char lock_path[sizeof copy.sun_path + sizeof ".lock"];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    listener->lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (listener->lock < 0)
        return fail_errno(error, "cannot create %s; --socket chooses another place", lock_path);
    return !flock(listener->lock, LOCK_EX | LOCK_NB) ||
           fail(error, BSK_UNAVAILABLE, "another bskd is already serving %s", path);
}

static bool remove_stale_socket(const struct sockaddr_un *address, struct error *error) {
    struct stat file;
    if (lstat(address->sun_path, &file))
        return true;
    if (!S_ISSOCK(file.st_mode))
        return fail(error, BSK_INVALID, "%s exists and is not a socket", address->sun_path);
    int probe = new_socket();
    if (probe < 0)
        return fail_errno(error, "cannot create a socket");
    bool stale =
        connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return fail(error, BSK_UNAVAILABLE, "another program is already serving %s",
                    address->sun_path);
    return !unlink(address->sun_path) ||
           fail_errno(error, "cannot remove the stale socket %s", address->sun_path);
}

static bool inherit(const struct inherited *passed, struct listener *listener,
                    struct error *error) {
    int fd = passed->socket;
    if (passed->sockets != 1 || sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) <= 0)
        return fail(error, BSK_INVALID,
                    "the service manager must pass one listening Unix stream socket");
    listener->socket = fd;
    listener->inherited = true;
    return (!getsockname(fd, (struct sockaddr *)&listener->address,
                         &(socklen_t){sizeof listener->address - 1}) &&
            !fcntl(fd, F_SETFL, O_NONBLOCK)) ||
           fail_errno(error, "cannot use the socket that was passed");
}

bool listener_claim(const char *path, const struct inherited *passed, struct listener *listener,
                    struct error *error) {
    *listener = (struct listener){.lock = -1, .socket = -1};
    if (passed->sockets)
        return inherit(passed, listener, error);
    if (protocol_address(path, &listener->address, error) && take_lock(listener, error) &&
        remove_stale_socket(&listener->address, error))
        return true;
    listener_close(listener);
    return false;
}

bool listener_listen(struct listener *listener, mode_t mode, struct error *error) {
    const struct sockaddr_un *address = &listener->address;
    if (listener->inherited)
        return true;
    listener->socket = new_socket();
    if (listener->socket < 0 ||
        bind(listener->socket, (const struct sockaddr *)address, sizeof *address) ||
        chmod(address->sun_path, mode) || listen(listener->socket, SOMAXCONN))
        return fail_errno(error, "cannot listen on %s", address->sun_path);
    return true;
}

void listener_close(struct listener *listener) {
    if (listener->socket >= 0 && !listener->inherited)
        unlink(listener->address.sun_path);
    if (listener->socket >= 0)
        close(listener->socket);
    if (listener->lock >= 0)
        close(listener->lock);
    listener->socket = listener->lock = -1;
}
