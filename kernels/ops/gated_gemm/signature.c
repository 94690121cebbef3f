/* A GEMM, and then the gate on its result. */
#include "kernels/ops/gate/signature.h"
#include "kernels/ops/gemm/signature.h"

static bool expand(const bsk_job *job, struct job_sink *sink, struct error *error) {
    const bsk_gated_gemm *gated = (const bsk_gated_gemm *)job;
    bsk_gemm gemm;
    if (!job_read(&gemm_signature, (const bsk_job *)gated->gemm, &gemm.job, error))
        return false;
    bsk_gate gate = bsk_gate_job(gemm.y, gated->y);
    gate.activation = gated->activation;
    return sink->take(sink, &gemm_signature, &gemm.job, error) &&
           sink->take(sink, &gate_signature, &gate.job, error);
}

const struct signature gated_gemm_signature = {
    .name = "gated_gemm",
    .code = BSK_OP_GATED_GEMM,
    .type = GROWABLE_OF(bsk_gated_gemm, flags),
    .fields =
        {
            {FIELD(bsk_gated_gemm, gemm, FIELD_JOB)},
            {FIELD(bsk_gated_gemm, y, FIELD_TENSOR)},
            {FIELD(bsk_gated_gemm, activation, FIELD_ACTIVATION)},
            {FIELD(bsk_gated_gemm, flags, FIELD_FLAGS)},
        },
    .expand = expand,
};
