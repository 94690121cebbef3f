/* Creates a weight, tries to map it, and multiplies by it whether that worked or not. */
#include <bsk/bsk.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static void require(bool condition) {
    if (!condition) {
        fprintf(stderr, "%s\n", bsk_last_error());
        exit(1);
    }
}

int main(void) {
    enum { ONE = 0x3F80, TWO = 0x4000, THREE = 0x4040 }; /* as BF16 */
    bsk_client *client;
    bsk_weight weight;
    uint16_t values[] = {TWO, THREE}, *x;
    float *y;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(values, BSK_BF16, 1, 2));
    require(bsk_connect(NULL, &client) == BSK_OK);
    require(bsk_weight_create(client, &spec, &weight) == BSK_OK);
    require(bsk_alloc(client, BSK_MEMORY_HOST, 2 * sizeof *x, (void **)&x) == BSK_OK);
    require(bsk_alloc(client, BSK_MEMORY_HOST, sizeof *y, (void **)&y) == BSK_OK);
    x[0] = x[1] = ONE;

    bsk_status mapping = bsk_weight_map(client, weight);
    require(mapping == BSK_OK || mapping == BSK_UNSUPPORTED);
    puts(mapping == BSK_OK ? "mapped" : bsk_last_error());

    bsk_gemm gemm =
        bsk_gemm_job(weight, bsk_matrix(x, BSK_BF16, 1, 2), bsk_matrix(y, BSK_F32, 1, 1));
    const bsk_job *job = &gemm.job;
    if (mapping == BSK_OK)
        require(bsk_enqueue_direct(client, &job, 1, NULL) == BSK_OK);
    else
        require(bsk_run(client, job) == BSK_OK);
    printf("2 + 3 = %g\n", *y);
    bsk_disconnect(client);
    return fflush(stdout);
}
