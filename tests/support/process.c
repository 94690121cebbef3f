#include "tests/support/process.h"

#include "tests/support/check.h"

#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct process process_start(const char *command, ...) {
    char self[PATH_MAX] = "";
    char words[1024];
    char line[2 * PATH_MAX];
    va_list args;
    va_start(args, command);
    vsnprintf(words, sizeof words, command, args);
    va_end(args);
    assert_true(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    snprintf(line, sizeof line, "PATH='%s':$PATH; exec %s", dirname(self), words);

    struct process process = {.out = memfd_create("out", MFD_CLOEXEC),
                              .err = memfd_create("err", MFD_CLOEXEC)};
    process.pid = fork();
    assert_true(process.pid >= 0);
    if (process.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(process.out, STDOUT_FILENO);
        dup2(process.err, STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", line, NULL);
        _exit(127);
    }
    return process;
}

int child_wait(pid_t pid) {
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* The end of it, if it is too long. */
static void read_output(int fd, char *text, size_t size) {
    off_t excess = lseek(fd, 0, SEEK_END) - (off_t)size + 1;
    ssize_t count = pread(fd, text, size - 1, excess > 0 ? excess : 0);
    text[count > 0 ? count : 0] = '\0';
    close(fd);
}

const struct outcome *process_wait(struct process process) {
    static struct outcome outcome;
    outcome.status = child_wait(process.pid);
    read_output(process.out, outcome.out, sizeof outcome.out);
    read_output(process.err, outcome.err, sizeof outcome.err);
    return &outcome;
}

pid_t child_start(uid_t uid, void (*body)(void *context), void *context) {
    fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid)
        return pid;
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* or the child would go on to run the other tests */
    signal(SIGSEGV, SIG_DFL);
    if (uid != geteuid())
        assert_false(setgroups(0, NULL) || setgid(uid) || setuid(uid));
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body(context);
    _exit(0);
}

void as_user(uid_t uid, void (*body)(void *unused)) {
    if (geteuid() != 0)
        skip(); /* only root can be two users */
    assert_int_equal(child_wait(child_start(uid, body, NULL)), 0);
}

void *shared_with_children(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}
