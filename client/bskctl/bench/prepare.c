#include "client/bskctl/bench/prepare.h"

#include "client/bskctl/bench/peers.h"

bool bench_prepare(struct bench *bench, struct error *error) {
    if (!settings_read(bench->options, &bench->settings, error) ||
        !bench_query_device(bench, error))
        return false;
#ifdef BSK_CUDA
    if (!bench->on_cpu && !peers_start(bench->info.device, &bench->peers, error))
        return false;
#endif
    return true;
}
