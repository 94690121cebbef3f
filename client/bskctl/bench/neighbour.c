/* A neighbour is `bskctl neighbour ROLE INDEX`. It answers each byte on its input with a double. */
#include "client/bskctl/bench/neighbour.h"

#include "client/bskctl/bench/decoders.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { QUEUED = 4, CHURNED_BYTES = 4 << 20 };

static const struct part {
    const char *name;
    uint32_t share;
    int64_t side, small_side; /* of its GEMMs */
} parts[ROLE_COUNT] = {
    [ROLE_FLOOD] = {"flood", 1, 16384, 128},
    [ROLE_CHURN] = {"churn", 1},
    [ROLE_THREE_SHARES] = {"three-shares", 3, 4096, 96},
    [ROLE_ONE_SHARE] = {"one-share", 1, 8192, 192},
    [ROLE_DECODER] = {"decoder", 1},
    [ROLE_OWN_CUBLAS] = {"own-cublas", 1},
};

/* ---- In the neighbour ---- */

bool neighbour_answer(double total) {
    char question;
    ssize_t count = recv(STDIN_FILENO, &question, 1, MSG_DONTWAIT);
    return count > 0 ? send(STDIN_FILENO, &total, sizeof total, MSG_NOSIGNAL) > 0
                     : count < 0 && errno == EAGAIN;
}

static bool flood(struct venue venue, int64_t side, struct error *error) {
    const struct gemm_case shape = {WEIGHT_IN_BUFFER, side,           side, side,
                                    .in = BSK_BF16,   .out = BSK_BF16};
    struct gemm_problem problem;
    bsk_ticket tickets[QUEUED];
    double seconds[QUEUED];
    double total = 0;
    bool ok = gemm_problem_create(venue, &shape, 1, &problem, error);
    size_t sent = 0;
    for (size_t done = 0; ok && (!done || done < sent); done++) {
        bool goes_on = !done || neighbour_answer(total);
        for (; ok && goes_on && sent < done + QUEUED; sent++)
            ok = succeeded(bsk_submit(venue.client, (const bsk_job *[]){&problem.job.job}, 1,
                                      &(bsk_submit_options){sizeof(bsk_submit_options),
                                                            &seconds[sent % QUEUED]},
                                      &tickets[sent % QUEUED]),
                           error);
        ok = ok && succeeded(bsk_wait(venue.client, tickets[done % QUEUED], BSK_FOREVER), error);
        total += ok ? seconds[done % QUEUED] : 0;
    }
    ok = ok && gemm_problem_check(&problem, side / 16, error);
    gemm_problem_destroy(&problem);
    return ok;
}

static bool churn(struct venue venue, struct error *error) {
    const struct venue kinds[] = {
        venue, {venue.client, venue.memory, .cuda_malloc = true}, {venue.client, BSK_MEMORY_HOST}};
    bool ok = true;
    for (size_t count = 0; ok && (count < COUNT_OF(kinds) || neighbour_answer((double)count));
         count++) {
        struct mirror buffer = {0};
        ok = mirror_create(kinds[count % COUNT_OF(kinds)], BSK_U8, 1, &(int64_t){CHURNED_BYTES},
                           (struct placement){0}, &buffer, error);
        mirror_destroy(&buffer);
    }
    return ok;
}

bool command_neighbour(bsk_client *client, const struct options *options, struct error *error) {
    const struct part *part = parts;
    while (strcmp(part->name, options->words[1]) != 0)
        if (++part == parts + ROLE_COUNT)
            return fail(error, WRONG_USAGE, "there is no such neighbour");
    struct bench bench = {.options = options, .venue.client = client};
    enum role role = (enum role)(part - parts);
    struct venue own;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* it inherits the benchmark's blocked signals */
    if (!(role == ROLE_OWN_CUBLAS ? bench_prepare : bench_meet_device)(&bench, error))
        return false;
    if (role == ROLE_DECODER || role == ROLE_OWN_CUBLAS)
        return decoder_run(&bench, bench.peers != NULL,
                           (uint8_t)strtol(options->words[2], NULL, 10), error);
    if (!bench_connect(&bench, BSK_PRIORITY_DEFAULT, part->share, &own, error))
        return false;
    bool ok = part->side ? flood(own, bench.small ? part->small_side : part->side, error)
                         : churn(own, error);
    bsk_disconnect(own.client);
    return ok;
}

/* ---- In the benchmark ---- */

bool neighbour_spawn(const struct bench *bench, enum role role, int index,
                     struct neighbour *neighbour, struct error *error) {
    const char *socket = bench->options->value[OPTION_SOCKET];
    char number[16];
    snprintf(number, sizeof number, "%d", index);
    const char *arguments[] = {"bskctl",   "neighbour",          parts[role].name,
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
           neighbour_ask(neighbour, &(double){0}, error);
}

bool neighbour_ask(const struct neighbour *neighbour, double *total, struct error *error) {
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
