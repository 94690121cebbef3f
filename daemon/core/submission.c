#include "daemon/core/submission.h"

#include "daemon/core/check.h"

#include <stdlib.h>

struct submission {
    struct run run;
    struct request request;
    struct holds holds;
    struct job jobs[]; /* then a time for each */
};

static bool check_job(struct holds *holds, const Wire__Job *message, struct job *job,
                      struct error *error) {
    switch (message->op_case) {
    case WIRE__JOB__OP_GEMM: return check_gemm(holds, message->gemm, job, error);
    case WIRE__JOB__OP_MLA_APPEND: return check_mla_append(holds, message->mla_append, job, error);
    case WIRE__JOB__OP_MLA_DECODE: return check_mla_decode(holds, message->mla_decode, job, error);
    default: return fail(error, BSK_PROTOCOL, "it has no operation");
    }
}

static bool check_jobs(struct submission *submission, const Wire__Submit *message,
                       struct error *error) {
    for (size_t i = 0, number = 0; i < message->n_jobs; i++) {
        number += i > 0 && !message->jobs[i]->continues;
        if (!check_job(&submission->holds, message->jobs[i], &submission->jobs[i], error))
            return fail_within(error, "job %zu", number);
        submission->jobs[i].number = number;
    }
    return true;
}

static void complete(struct task *task) {
    struct submission *submission = CONTAINER_OF(task, struct submission, run.task);
    const struct run *run = &submission->run;
    struct session *session = submission->request.session;
    account_refund(session->account, QUOTA_QUEUED_JOBS, run->count);
    session->queued_jobs -= (uint32_t)run->count;
    holds_release(&submission->holds);

    Wire__Timings timings = {MESSAGE(timings), .n_job_ns = run->jobs[run->count - 1].number + 1,
                             .job_ns = run->job_ns};
    if (run->error.code)
        request_fail(submission->request, &run->error);
    else if (run->job_ns)
        request_answer(submission->request, &REPLY(TIMINGS, timings, &timings));
    else
        request_succeed(submission->request);
    free(submission);
}

bool submission_start(struct request request, const Wire__Submit *message, struct error *error) {
    struct session *session = request.session;
    size_t count = message->n_jobs;
    if (count == 0 || count > PROTOCOL_MAX_JOBS)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID,
                    "a submission has 1 to %d jobs, not %zu", PROTOCOL_MAX_JOBS, count);
    struct submission *submission =
        calloc(1, sizeof *submission + count * (sizeof(struct job) + sizeof(uint64_t)));
    if (!submission)
        return fail_no_memory(error);
    submission->request = request;
    submission->holds.session = session;
    if (!check_jobs(submission, message, error) ||
        !account_charge(session->account, QUOTA_QUEUED_JOBS, count, error)) {
        holds_release(&submission->holds);
        free(submission);
        return false;
    }
    submission->run = (struct run){
        .task = {.kind = TASK_RUN, .done = complete},
        .customer = &session->customer,
        .jobs = submission->jobs,
        .count = count,
        .job_ns = message->timed ? (uint64_t *)(submission->jobs + count) : NULL,
    };
    session->queued_jobs += (uint32_t)count;
    launcher_post(session->device->launcher, &submission->run.task);
    return true;
}
