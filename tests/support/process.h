/* Runs the programs that were built beside this one. */
#pragma once

#include <sys/types.h>

struct process {
    pid_t pid;
    int out, err; /* files that collect its output */
};

struct outcome {
    int status; /* its exit status, or 128 and the signal that ended it */
    char out[1 << 18], err[1 << 14];
};

/* `command` is a shell command that starts with the program's name. It dies with this process. */
__attribute__((format(printf, 1, 2))) struct process process_start(const char *command, ...);

/* The outcome is valid until the next call. */
const struct outcome *process_wait(struct process process);

#define process_run(...) process_wait(process_start(__VA_ARGS__))

/* Runs `body` in a forked child, as user `uid`. Its exit status is 0 unless an assertion fails. */
pid_t child_start(uid_t uid, void (*body)(void *context), void *context);
int child_wait(pid_t pid);

/* Both, and asserts success. Unless this is root, it skips the test. */
void as_user(uid_t uid, void (*body)(void *unused));

/* Zeros that stay shared with the children started after this. */
void *shared_with_children(size_t bytes);
