/* Jobs for the tests that are about something other than arithmetic. */
#pragma once

#include "verify/gemm_generator.h"
#include "verify/gemm_reference.h"

void small_problem(struct memory_target target, struct gemm_problem *problem);

/* It takes some tens of milliseconds on this backend. */
void slow_problem(struct memory_target target, struct gemm_problem *problem);

/* Asserts that y is right, and poisons it again. */
void assert_right(const struct gemm_problem *problem);

/* Of what jobs have left in an output, which then gets its first contents back. */
struct checksum take_checksum(const struct guarded_tensor *output);

/* Asserts that a small product through `target` comes out right. */
void assert_serves(struct memory_target target);

bsk_plan plan_of(bsk_client *client, const bsk_job *job);
bsk_ticket submit(bsk_client *client, const bsk_job *job);

/* A job that adds 1 to a number, and a plan of it. */
struct counter {
    struct guarded_tensor one, total;
    bsk_gemm job;
    bsk_plan plan;
};

void counter_create(struct memory_target target, struct counter *counter);
int counter_read(const struct counter *counter);
void counter_destroy(struct counter *counter);

/* A job that passes its checks, then fails as it runs, and a plan of it. */
struct failing_job {
    struct guarded_tensor kv, slot, cache;
    bsk_mla_append job;
    bsk_plan plan;
};

#define FAILING_JOB_CAUSE "slot -2"

void failing_job_create(struct memory_target target, struct failing_job *failing);
void failing_job_destroy(struct failing_job *failing);
