/* A neighbour is `bskctl neighbour ROLE INDEX`. It answers each byte on its input with a double. */
#include "client/bskctl/bench/neighbour.h"

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

const char *const role_names[ROLE_COUNT] = {
    [ROLE_FLOOD] = "flood",           [ROLE_CHURN] = "churn",
    [ROLE_PACKER] = "packer",         [ROLE_THREE_SHARES] = "three-shares",
    [ROLE_ONE_SHARE] = "one-share",   [ROLE_DECODER] = "decoder",
    [ROLE_OWN_CUBLAS] = "own-cublas",
};

/* ---- In the neighbour ---- */

bool neighbour_report_progress(double total) {
    char question;
    ssize_t count = recv(STDIN_FILENO, &question, 1, MSG_DONTWAIT);
    return count > 0 ? send(STDIN_FILENO, &total, sizeof total, MSG_NOSIGNAL) > 0
                     : count < 0 && errno == EAGAIN;
}

/* ---- In the benchmark ---- */

bool neighbour_spawn(const struct bench *bench, enum role role, int index,
                     struct neighbour *neighbour, struct error *error) {
    const char *socket = bench->options->value[OPTION_SOCKET];
    char number[16];
    snprintf(number, sizeof number, "%d", index);
    const char *arguments[] = {"bskctl",   "neighbour",          role_names[role],
                               number,     "--device",           bench->info.device,
                               "--socket", socket ? socket : "", bench->small ? "--small" : NULL,
                               NULL};
    int ends[2];
    posix_spawn_file_actions_t actions;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno(error, "cannot create a socket");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    int failed =
        posix_spawn(&neighbour->pid, "/proc/self/exe", &actions, NULL, (char **)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    neighbour->socket = ends[0];
    if (!failed)
        return true;
    close(ends[0]);
    return fail(error, BSK_SYSTEM, "cannot start a process: %s", strerror(failed));
}

bool neighbour_start(const struct bench *bench, enum role role, struct neighbour *neighbour,
                     struct error *error) {
    return neighbour_spawn(bench, role, 0, neighbour, error) &&
           neighbour_get_progress(neighbour, &(double){0}, error);
}

bool neighbour_get_progress(const struct neighbour *neighbour, double *total, struct error *error) {
    return (send(neighbour->socket, "?", 1, MSG_NOSIGNAL) == 1 &&
            recv(neighbour->socket, total, sizeof *total, MSG_WAITALL) == sizeof *total) ||
           fail(error, BSK_SYSTEM, "a neighbouring process has stopped");
}

bool neighbours_stop(struct neighbour *neighbours, int count, bool ok, struct error *error) {
    for (int i = 0; i < count; i++)
        if (neighbours[i].pid)
            close(neighbours[i].socket);
    for (int i = 0; i < count; i++) {
        int status = 0;
        if (neighbours[i].pid)
            waitpid(neighbours[i].pid, &status, 0);
        ok = ok && (!status || fail(error, BSK_SYSTEM, "a neighbouring process failed"));
    }
    return ok;
}
