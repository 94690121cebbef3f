/* The sparse MLA decode. It runs on the dense one's kernels, with a sequence for each query token.
 */
#include "kernels/ops/op.h"
#include "kernels/ops/mla_decode/check.h"
#include "kernels/ops/sparse_mla_decode/signature.h"

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_sparse_mla_decode *asked = (const bsk_sparse_mla_decode *)given;
    struct operand indices = OPERAND(asked, indices);
    int64_t slots = indices.tensor.shape[2];
    struct mla_decode decode;
    if (!mla_decode_read(&DECODE_OPERANDS(asked), &decode, error) ||
        !operand_expect_shape(&indices, DTYPE(BSK_I32), 3,
                              (int64_t[]){decode.sequences, decode.tokens, ANY_LENGTH},
                              "batch, tokens, k", error))
        return false;
    if (slots > MLA_MAX_LIST)
        return fail(error, BSK_LIMIT, "indices is %s; the limit is %d slots for each token",
                    tensor_shape(&indices.tensor).text, MLA_MAX_LIST);
    decode.is_sparse = true;
    decode.table = (struct mla_table){operand_lines(&indices, 0, 3), .longest = (int32_t)slots};
    decode.lists = decode.tokens;
    decode.sequences *= decode.lists;
    decode.tokens = 1;
    mla_decode_divide(decode, context->card, job);
    return true;
}

const struct op sparse_mla_decode_op = {.signature = &sparse_mla_decode_signature,
                                        .label = "bsk sparse mla decode",
                                        .check = check,
                                        .run_cpu = mla_decode_cpu,
                                        WITH_CUDA(.launch = mla_decode_launch)};
