#include "daemon/core/program.h"

#include "daemon/core/check.h"

#include <stdlib.h>

static bool check_job(struct holds *holds, const Wire__Job *message, struct job *job,
                      struct error *error) {
    switch (message->op_case) {
    case WIRE__JOB__OP_GEMM: return check_gemm(holds, message->gemm, job, error);
    case WIRE__JOB__OP_QUANTISE: return check_quantise(holds, message->quantise, job, error);
    case WIRE__JOB__OP_RMS_NORM: return check_rms_norm(holds, message->rms_norm, job, error);
    case WIRE__JOB__OP_GATE: return check_gate(holds, message->gate, job, error);
    case WIRE__JOB__OP_MLA_APPEND: return check_mla_append(holds, message->mla_append, job, error);
    case WIRE__JOB__OP_MLA_DECODE: return check_mla_decode(holds, message->mla_decode, job, error);
    default: return fail(error, BSK_PROTOCOL, "it has no operation");
    }
}

static bool check_jobs(struct program *program, const Wire__Submit *message, struct error *error) {
    for (size_t i = 0, number = 0; i < program->count; i++) {
        struct job *job = &program->jobs[i];
        number += i > 0 && !message->jobs[i]->continues;
        program->holds.met_host_memory = false;
        if (!check_job(&program->holds, message->jobs[i], job, error))
            return fail_within(error, "job %zu", number);
        job->number = number;
        job->on_host = program->holds.met_host_memory;
    }
    return true;
}

bool program_check(const struct session *session, const Wire__Submit *message, enum quota quota,
                   struct program *program, struct error *error) {
    size_t count = message->n_jobs;
    if (count == 0 || count > PROTOCOL_MAX_JOBS)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID,
                    "a submission has 1 to %d jobs, not %zu", PROTOCOL_MAX_JOBS, count);
    *program = (struct program){.holds.session = session,
                                .bill.account = session->account,
                                .jobs = calloc(count, sizeof(struct job)),
                                .count = count};
    if ((program->jobs || fail_no_memory(error)) && check_jobs(program, message, error) &&
        bill_add(&program->bill, quota, count, error))
        return true;
    program_free(program);
    return false;
}

void program_free(struct program *program) {
    bill_refund(&program->bill);
    holds_release(&program->holds);
    free(program->jobs);
}
