/* The MLA decode. Lengths and pages stay in the client's memory, so kernels check their bounds. */
#include "kernels/ops/op.h"
#include "kernels/ops/mla_decode/check.h"
#include "kernels/ops/mla_decode/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_mla_decode *asked = (const bsk_mla_decode *)given;
    struct mla_decode decode;
    if (!mla_decode_read(&DECODE_OPERANDS(asked), &decode, error) ||
        !read_table(&OPERAND(asked, page_table), &OPERAND(asked, lengths), decode.sequences,
                    &decode.cache, &decode.table, error))
        return false;
    job->is_awaited = !(asked->flags & BSK_MLA_NO_WAIT);
    mla_decode_divide(decode, context->card, job);
    return true;
}

const struct op mla_decode_op = {
    .signature = &mla_decode_signature,
    .label = "bsk mla decode",
    .capabilities = {"mla", "mla.fp8", "mla.nvfp4"},
    .check = check,
    .run_cpu = mla_decode_cpu,
    WITH_CUDA(.launch = mla_decode_launch,
              .kernels = KERNEL_SETS(&mla_split_kernels, &mla_wide_kernels, &mla_sm90_kernels,
                                     &mla_sm80_kernels))};
