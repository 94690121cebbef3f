/* bskd: owns a host's GPUs and runs jobs on them for the processes that connect. */
#include "daemon/log.h"
#include "daemon/self_test.h"
#include "daemon/server/server.h"
#include "kernels/device/open.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { EXIT_USAGE = 2, KEEP_GOING = -1 };

static const char usage[] =
    "usage: bskd [OPTION...]\n"
    "\n"
    "  --socket PATH    where to listen (default: $BSK_SOCKET, else /run/bsk/bsk.sock)\n"
    "  --device LIST    all (default), or GPU numbers and UUIDs with commas between, or cpu\n"
    "  --config FILE    settings and quotas\n"
    "  --kernels KIND   best (default), or portable: on Hopper, run the other cards' kernels\n"
    "  --log-level L    error, warning, info (default), or debug: each client too\n"
    "  --help, --version\n";

struct options {
    const char *socket, *device, *config, *kernels, *log_level;
};

/* Returns an exit status, or KEEP_GOING. */
static int parse_options(int argc, char **argv, struct options *options) {
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'},    {"device", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},    {"kernels", required_argument, NULL, 'k'},
        {"log-level", required_argument, NULL, 'l'}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0},
    };
    *options = (struct options){.device = "all", .kernels = "best", .log_level = "info"};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (option) {
        case 's': options->socket = optarg; break;
        case 'd': options->device = optarg; break;
        case 'c': options->config = optarg; break;
        case 'k': options->kernels = optarg; break;
        case 'l': options->log_level = optarg; break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        case 'v': puts("bskd " BSK_VERSION); return EXIT_SUCCESS;
        default: fputs(usage, stderr); return EXIT_USAGE;
        }
    }
    if (!log_start(options->log_level))
        log_error("there is no log level \"%s\"", options->log_level);
    else if (optind < argc)
        log_error("unexpected argument \"%s\"", argv[optind]);
    else if (strcmp(options->kernels, "best") != 0 && strcmp(options->kernels, "portable") != 0)
        log_error("--kernels is best or portable, not \"%s\"", options->kernels);
    else
        return KEEP_GOING;
    fputs(usage, stderr);
    return EXIT_USAGE;
}

/* Each client takes two descriptors, and the usual soft limit is 1024. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool run(const struct options *options, struct inherited *inherited, struct error *error) {
    struct config config;
    struct listener listener;
    struct device_list devices;
    if (!config_load(options->config, &config, error) ||
        !listener_claim(options->socket, inherited, &listener, error))
        return false;
    bool ok = backend_open(options->device, !strcmp(options->kernels, "portable"), &devices, error);
    for (size_t i = 0; ok && i < devices.count; i++) {
        struct backend_device *device = devices.devices[i];
        ok =
            self_test(device, error) || fail_within(error, "%s failed its self-test", device->uuid);
        if (ok)
            log_info("serving %s (%s) with the %s kernels%s", device->uuid, device->name,
                     backend_kernels(device), device->mps ? ", under MPS" : "");
    }
    if (!ok)
        backend_close_all(&devices);
    ok = ok && server_run(&listener, &inherited->stored, &devices, &config, error);
    listener_close(&listener);
    return ok;
}

int main(int argc, char **argv) {
    struct options options;
    int status = parse_options(argc, argv, &options);
    if (status != KEEP_GOING)
        return status;
    signal(SIGPIPE, SIG_IGN); /* whoever reads the log may go away */
    raise_descriptor_limit();
    struct error error;
    struct inherited inherited;
    bool ok = inherited_take(&inherited, &error) && run(&options, &inherited, &error);
    fd_table_free(&inherited.stored);
    if (!ok) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    log_info("stopped");
    return EXIT_SUCCESS;
}
