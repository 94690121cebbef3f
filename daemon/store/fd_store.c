#include "daemon/store/fd_store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define NAME_PREFIX "kept-"

enum { PROBE_KEY = 0, FLUSH_SECONDS = 10 };

bool fd_store_is_offered(void) {
    const char *places = getenv("FDSTORE");
    return getenv("NOTIFY_SOCKET") && places && strtoul(places, NULL, 10) > 0;
}

/* ---- What the last daemon left ---- */

static bool take_stored(struct inherited *inherited, uint64_t key, int fd, struct error *error) {
    if (key != PROBE_KEY && !table_find(&inherited->stored, key))
        return fd_table_add(&inherited->stored, key, fd, error);
    close(fd);
    return true;
}

bool inherited_take(struct inherited *inherited, struct error *error) {
    char **names = NULL;
    int count = sd_listen_fds_with_names(true, &names);
    bool ok = count >= 0 || fail(error, BSK_INVALID,
                                 "cannot take the descriptors that the service manager passed: %s",
                                 strerror(-count));
    *inherited = (struct inherited){0};
    for (int i = 0; i < count; free(names[i++])) {
        int fd = SD_LISTEN_FDS_START + i;
        if (strncmp(names[i], NAME_PREFIX, strlen(NAME_PREFIX)) != 0) {
            inherited->socket = fd;
            inherited->sockets++;
        } else if (ok) {
            ok = take_stored(inherited, strtoull(names[i] + strlen(NAME_PREFIX), NULL, 16), fd,
                             error);
        }
    }
    free((void *)names);
    return ok;
}

/* ---- Messages ---- */

static bool check_sent(int result, struct error *error) {
    return result > 0 || fail(error, BSK_SYSTEM, "cannot reach the service manager: %s",
                              strerror(result ? -result : ENOTCONN));
}

/* `fd` is -1 for none. */
static bool send_about(const char *action, uint64_t key, int fd, struct error *error) {
    char text[80];
    snprintf(text, sizeof text, "%s\nFDNAME=" NAME_PREFIX "%" PRIx64, action, key);
    return check_sent(sd_pid_notify_with_fds(0, false, text, &fd, fd >= 0), error);
}

/* The manager would drop a descriptor of the GPU's driver that polls as an error. */
bool fd_store_add(uint64_t key, int fd, struct error *error) {
    return send_about("FDSTORE=1\nFDPOLL=0", key, fd, error);
}

bool fd_store_remove(uint64_t key, struct error *error) {
    return send_about("FDSTOREREMOVE=1", key, -1, error);
}

bool fd_store_flush(struct error *error) {
    return check_sent(sd_notify_barrier(false, UINT64_C(1000000) * FLUSH_SECONDS), error);
}

/* The manager polls this one, so it drops it by itself if the daemon is killed. */
static bool add_probe(struct pollfd *probe, struct error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return fail_errno(error, "cannot create a pipe");
    bool ok = send_about("FDSTORE=1", PROBE_KEY, ends[1], error);
    close(ends[1]);
    *probe = (struct pollfd){ends[0]};
    if (!ok)
        close(ends[0]);
    return ok;
}

/* It offers the ends of some pipes. Each that the manager has no room for is closed, and hangs up.
 */
bool fd_store_count_room(int most, int *room, struct error *error) {
    struct pollfd probes[FD_STORE_MOST_COUNTED];
    struct error ignored;
    int count = 0;
    while (count < most && add_probe(&probes[count], error))
        count++;
    bool ok = count == most && fd_store_flush(error);
    int dropped = ok ? poll(probes, (nfds_t)count, 0) : 0;
    fd_store_remove(PROBE_KEY, &ignored);
    *room = count - dropped;
    while (count--)
        close(probes[count].fd);
    return ok && (dropped >= 0 || fail_errno(error, "cannot poll a pipe"));
}
