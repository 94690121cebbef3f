#pragma once

#include "base/error.h"

#include <pthread.h>

/* Starts a thread of libbsk's own, which none of the program's signals go to. */
bool thread_start(pthread_t *thread, void *(*body)(void *), void *argument, struct error *error);
