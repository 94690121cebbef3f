#include "client/lib/thread.h"

#include <signal.h>

bool thread_start(pthread_t *thread, void *(*body)(void *), void *argument, struct error *error) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failed = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return !failed || fail(error, BSK_SYSTEM, "cannot start a thread");
}
