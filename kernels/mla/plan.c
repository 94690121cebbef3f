#include "kernels/kernels.h"

struct mla_decode mla_decode_from(const struct mla_decode *decode, int64_t first) {
    struct mla_decode rest = *decode;
    struct lines *by_sequence[] = {&rest.q,   &rest.q_rope,     &rest.out,
                                   &rest.lse, &rest.page_table, &rest.lengths};
    for (size_t i = 0; i < COUNT_OF(by_sequence); i++)
        if (by_sequence[i]->data)
            by_sequence[i]->data = lines_at(by_sequence[i], first, 0, 0);
    rest.batch -= (int32_t)first;
    return rest;
}
