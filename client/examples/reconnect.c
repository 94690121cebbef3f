/*
 * Multiplies by a named weight ten times a second, and goes on through restarts of the daemon. Run
 * it, and then `systemctl restart bskd`. It stops once its standard input ends.
 */
#include "example.h"

#include <poll.h>
#include <unistd.h>

enum { SIZE = 64, BF16_ONE = 0x3F80, PAUSE_MS = 100, PATIENCE_MS = 60000 };

static bsk_weight create_ones(bsk_client *client) {
    static uint16_t ones[SIZE * SIZE];
    for (int i = 0; i < SIZE * SIZE; i++)
        ones[i] = BF16_ONE;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(ones, BSK_BF16, SIZE, SIZE));
    spec.name = "example/ones"; /* only a weight with a name is kept */
    bsk_weight weight;
    check(bsk_weight_create(client, &spec, &weight));
    return weight;
}

/* A run that was cut off may have written some of its outputs. This plan can simply run again. */
static void run_through_restarts(bsk_client *client, bsk_plan plan) {
    bsk_status status;
    while ((status = bsk_plan_run(client, plan)) == BSK_UNAVAILABLE || status == BSK_DEVICE_LOST) {
        check(bsk_reconnect(client, PATIENCE_MS));
        puts("reconnected");
    }
    check(status); /* BSK_RESTARTED if the daemon has not kept the weight */
}

static int input_goes_on(void) {
    char byte;
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, PAUSE_MS) == 0 ||
           read(STDIN_FILENO, &byte, 1) > 0;
}

int main(void) {
    bsk_client *client;
    uint16_t *x;
    float *y;
    bsk_plan plan;
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(bsk_connect(NULL, &client));
    check(bsk_alloc(client, BSK_MEMORY_HOST, sizeof *x * SIZE, (void **)&x));
    check(bsk_alloc(client, BSK_MEMORY_HOST, sizeof *y * SIZE, (void **)&y));
    bsk_gemm gemm = bsk_gemm_job(create_ones(client), bsk_matrix(x, BSK_BF16, 1, SIZE),
                                 bsk_matrix(y, BSK_F32, 1, SIZE));
    check(bsk_plan_create(client, (const bsk_job *[]){&gemm.job}, 1, &plan));
    puts("running");

    int rounds = 0;
    do {
        int ones = 1 + rounds++ % SIZE;
        for (int i = 0; i < SIZE; i++)
            x[i] = i < ones ? BF16_ONE : 0;
        run_through_restarts(client, plan);
        for (int i = 0; i < SIZE; i++)
            require(y[i] == (float)ones, "a sum is wrong");
    } while (input_goes_on());

    printf("%d products, all right\n", rounds);
    check(bsk_weight_unload(client, "example/ones"));
    bsk_disconnect(client);
    return EXIT_SUCCESS;
}
