#include "kernels/ops/gemm/packed/kernel_table.h"

const struct kernel *kernel_with_key(uint64_t key) {
    static const struct kernel_set *const sets[] = {FORMAT_KERNEL_SETS};
    for (size_t s = 0; s < COUNT_OF(sets); s++)
        for (size_t k = 0; k < sets[s]->count; k++)
            if (sets[s]->kernels[k].key == key)
                return &sets[s]->kernels[k];
    return NULL;
}
