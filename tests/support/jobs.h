/* Jobs for the tests that are about something other than arithmetic. */
#pragma once

#include "verify/gemm_generator.h"
#include "verify/gemm_reference.h"

void small_problem(struct venue venue, struct gemm_problem *problem);

/* It takes some tens of milliseconds on this backend. */
void slow_problem(struct venue venue, struct gemm_problem *problem);

/* Asserts that y is right, and poisons it again. */
void assert_right(const struct gemm_problem *problem);

/* Asserts that a small product through `venue` comes out right. */
void assert_serves(struct venue venue);

bsk_plan plan_of(bsk_client *client, const bsk_job *job);
bsk_ticket submit(bsk_client *client, const bsk_job *job);

/* A job that adds 1 to a number, and a plan of it. */
struct counter {
    struct mirror one, total;
    bsk_gemm job;
    bsk_plan plan;
};

void counter_create(struct venue venue, struct counter *counter);
int counter_read(const struct counter *counter);
void counter_destroy(struct counter *counter);

/* A job that passes its checks, then fails as it runs, and a plan of it. */
struct doomed {
    struct mirror kv, slot, cache;
    bsk_mla_append job;
    bsk_plan plan;
};

#define DOOMED_CAUSE "slot -2"

void doomed_create(struct venue venue, struct doomed *doomed);
void doomed_destroy(struct doomed *doomed);
