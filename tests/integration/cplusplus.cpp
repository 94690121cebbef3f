// bsk.h from C++, with the layout that every release keeps. Needs a daemon at $BSK_SOCKET.
#include <bsk/bsk.h>

// A field that moved would break programs that are already built.
static_assert(sizeof(bsk_tensor) == 80 && offsetof(bsk_tensor, stride) == 48);
static_assert(offsetof(bsk_connect_options, name) == 24);
static_assert(offsetof(bsk_info, max_jobs) == 196);
static_assert(offsetof(bsk_weight_spec, columns) == 208);
static_assert(offsetof(bsk_weight_info, flags) == 52);
static_assert(offsetof(bsk_gemm, flags) == 348);
static_assert(offsetof(bsk_mla_append, cache_rope) == 328);
static_assert(offsetof(bsk_mla_decode, flags) == 652);
static_assert(offsetof(bsk_mla_step, y) == 120);
static_assert(offsetof(bsk_submit_options, job_seconds) == 8);

int main() {
    bsk_client *client = nullptr;
    void *memory = nullptr;
    if (bsk_connect(nullptr, &client) != BSK_OK ||
        bsk_alloc(client, BSK_MEMORY_HOST, 8, &memory) != BSK_OK)
        return 1;
    auto *x = static_cast<uint16_t *>(memory);
    auto *y = static_cast<float *>(memory) + 1;
    *x = 0x4200; // 3
    bsk_gemm square = bsk_gemm_job({}, bsk_matrix(x, BSK_F16, 1, 1), bsk_matrix(y, BSK_F32, 1, 1));
    square.w = square.x;
    bool right = bsk_run(client, &square.job) == BSK_OK && *y == 9;
    bsk_disconnect(client);
    return right ? 0 : 1;
}
