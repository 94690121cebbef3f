/* Direct jobs on any backend. On a GPU they go on the default stream. */
#pragma once

#include "tests/support/daemon.h"

void map_all_of(bsk_client *client, const bsk_weight *weights, size_t count);

/* Maps its weight, if it has one. */
void map_problem(const struct gemm_problem *problem);

bsk_status enqueue_direct(bsk_client *client, const bsk_job *job, bsk_stream stream);
void wait_for_stream(void);

/* Waits for the job, and gives its outcome. */
bsk_status run_direct(bsk_client *client, const bsk_job *job);

/* Asserts that a direct job makes y right, and poisons it again. */
void assert_right_directly(const struct gemm_problem *problem);

/* Turns the counter's job into one that sets it to a weight of one element (models.h). */
const bsk_job *reading_job(struct counter *counter, bsk_weight weight);
