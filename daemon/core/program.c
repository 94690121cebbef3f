#include "daemon/core/program.h"

#include "daemon/core/call.h"

#include <stdlib.h>

static bool check_jobs(struct program *program, const Wire__Submit *message, struct error *error) {
    for (size_t i = 0, number = 0; i < program->count; i++) {
        struct job *job = &program->jobs[i];
        number += i > 0 && !message->jobs[i]->continues;
        program->refs.met_host_memory = false;
        if (!call_check(&program->refs, message->jobs[i], job, error))
            return fail_within(error, "job %zu", number);
        job->number = number;
        job->on_host = program->refs.met_host_memory;
    }
    return true;
}

bool program_check(const struct session *session, const Wire__Submit *message, enum quota quota,
                   struct program *program, struct error *error) {
    size_t count = message->n_jobs;
    if (count == 0 || count > PROTOCOL_MAX_JOBS)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID,
                    "a submission has 1 to %d jobs, not %zu", PROTOCOL_MAX_JOBS, count);
    *program = (struct program){.refs.session = session,
                                .charges.account = session->account,
                                .jobs = calloc(count, sizeof(struct job)),
                                .count = count};
    if ((program->jobs || fail_no_memory(error)) && check_jobs(program, message, error) &&
        charges_add(&program->charges, quota, count, error))
        return true;
    program_free(program);
    return false;
}

void program_free(struct program *program) {
    charges_refund(&program->charges);
    refs_release(&program->refs);
    free(program->jobs);
}
