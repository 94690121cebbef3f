/* A sound request of each kind. The first few give a session what the rest refer to. */
#pragma once

#include "proto/protocol.h"

enum { SAMPLE_MEMORY_BYTES = 1 << 16 };

/* Those that make a hello, a buffer, weights and a plan, when ids count up from 1. */
void samples_of_setup(void (*use)(const Wire__Request *request));
void samples_of_use(void (*use)(const Wire__Request *request));

/* What the descriptor that goes with some of them holds at its start. The rest is zeros. */
static const int32_t sample_indices[] = {0, 1, 2, 1, 0};
