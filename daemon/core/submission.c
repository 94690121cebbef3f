#include "daemon/core/submission.h"

#include "daemon/core/program.h"

#include <stdlib.h>

struct submission {
    struct run run;
    struct request request;
    struct program program;
    uint64_t job_ns[]; /* if it is timed */
};

static void complete(struct task *task) {
    struct submission *submission = CONTAINER_OF(task, struct submission, run.task);
    const struct run *run = &submission->run;
    Wire__Timings timings = {MESSAGE(timings), .n_job_ns = run->jobs[run->count - 1].number + 1,
                             .job_ns = run->job_ns};
    submission->request.session->queued_jobs -= (uint32_t)run->count;
    program_free(&submission->program);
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
    struct program program;
    if (!program_check(session, message, QUOTA_QUEUED_JOBS, &program, error))
        return false;
    struct submission *submission =
        calloc(1, sizeof *submission + (message->timed ? program.count * sizeof(uint64_t) : 0));
    if (!submission) {
        program_free(&program);
        return fail_no_memory(error);
    }
    submission->request = request;
    submission->program = program;
    submission->run = (struct run){
        .task = {.kind = TASK_RUN, .done = complete},
        .client = &session->client,
        .jobs = program.jobs,
        .count = program.count,
        .job_ns = message->timed ? submission->job_ns : NULL,
    };
    session->queued_jobs += (uint32_t)program.count;
    launcher_post(session->device->launcher, &submission->run.task);
    return true;
}
