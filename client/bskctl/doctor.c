/* `bskctl doctor`: what stands between this user and a fast daemon, each with its remedy. */
#include "client/bskctl/bench/handoff.h"
#include "client/bskctl/bench/prepare.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/keeping.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef BSK_CUDA
#include <cuda_runtime_api.h>
enum { TOOLKIT = CUDART_VERSION };
#else
enum { TOOLKIT = 0 };
#endif

/* A program runs on any driver for its toolkit's major version, and bsk needs one for 12.8. */
enum { OLDEST_DRIVER = TOOLKIT < 13000 ? 12080 : TOOLKIT / 1000 * 1000, SLOW_HANDOFF_US = 60 };

enum verdict { FINE, WARNING, PROBLEM };

struct doctor {
    const struct options *options;
    json_t *findings;
    int problems;
};

/* Takes `finding`. */
static void report(struct doctor *doctor, const char *check, enum verdict verdict, json_t *finding,
                   const char *remedy) {
    static const char *const verdicts[] = {"ok", "warning", "problem"};
    doctor->problems += verdict == PROBLEM;
    json_array_append_new(doctor->findings,
                          json_pack("{ss ss so* ss*}", "check", check, "verdict", verdicts[verdict],
                                    "finding", finding, "remedy", verdict ? remedy : NULL));
}

/* A client on host memory needs no driver, so its absence is only a warning. */
static void check_driver(struct doctor *doctor) {
    struct error error;
    int version = 0;
    char upgrade[80];
    snprintf(upgrade, sizeof upgrade,
             "Upgrade to a driver for CUDA %d.%d or later, which this build needs.",
             OLDEST_DRIVER / 1000, OLDEST_DRIVER % 1000 / 10);
    if (!local_driver_version(&version, &error))
        report(doctor, "driver", WARNING, json_string(error.text),
               "Install the NVIDIA driver, and check that nvidia-smi works for this user.");
    else
        report(doctor, "driver", version < OLDEST_DRIVER ? PROBLEM : FINE,
               json_sprintf("for CUDA %d.%d", version / 1000, version % 1000 / 10), upgrade);
}

static bool check_socket(struct doctor *doctor) {
    struct sockaddr_un address;
    struct stat file;
    struct error error;
    if (!daemon_address(doctor->options, &address, &error) ||
        (stat(address.sun_path, &file) && !fail_errno(&error, "%s", address.sun_path))) {
        report(doctor, "socket", PROBLEM, json_string(error.text),
               "Run `systemctl enable --now bskd.socket`, or start bskd, or set BSK_SOCKET to its "
               "socket.");
        return false;
    }
    const struct group *group = getgrgid(file.st_gid);
    json_t *finding = json_sprintf("%s has mode %04o and group %s", address.sun_path,
                                   file.st_mode & 0777, group ? group->gr_name : "unknown");
    if (access(address.sun_path, W_OK)) {
        report(doctor, "socket", PROBLEM, finding,
               "Join that group with `sudo usermod -aG GROUP $USER`, then log in again.");
        return false;
    }
    report(doctor, "socket", file.st_mode & S_IWOTH ? WARNING : FINE, finding,
           "Every user may use the GPUs. Mode 0660 keeps that to the group.");
    return true;
}

static void check_device(struct doctor *doctor, const json_t *device) {
    const char *kernels = json_text(device, "kernels");
    bool on_gpu = strcmp(kernels, "cpu") != 0;
    bool mps = json_is_true(json_object_get(device, "mps"));
    report(doctor, "device", strcmp(kernels, "hopper") ? WARNING : FINE,
           json_sprintf("%s, with the %s kernels", json_text(device, "name"), kernels),
           on_gpu ? "Results are right, but only an H100 or H200 has tuned kernels."
                  : "This is for development. Start bskd without --device cpu.");
    if (on_gpu)
        report(doctor, "MPS", mps ? FINE : WARNING,
               json_string(mps ? "the daemon runs under it" : "the daemon does not run under it"),
               "If clients run kernels between jobs, enable bsk-mps.service, then restart bskd and "
               "them.");
}

static void check_handoff(struct doctor *doctor, bsk_client *client, bool mps) {
    struct bench bench = {.options = doctor->options, .target.client = client};
    struct error error;
    double us;
    if (!bench_prepare(&bench, &error) || !handoff_measure(&bench, &us, &error))
        report(doctor, "hand-off", PROBLEM, json_string(error.text),
               "See `journalctl -u bskd`, and check CUDA_VISIBLE_DEVICES.");
    else
        report(doctor, "hand-off", bench.peers && us > SLOW_HANDOFF_US ? WARNING : FINE,
               json_sprintf("%.0f us %s", us,
                            bench.peers ? "more than in this process, from a stream" : "a round"),
               mps ? "Give clients the daemon's CUDA_MPS_PIPE_DIRECTORY, and leave it a free core."
                   : "Use MPS, or hand over more work at a time.");
}

static void check_keeping(struct doctor *doctor, bsk_client *client) {
    json_t *status;
    struct error error;
    if (!daemon_status(client, &status, &error)) {
        report(doctor, "restarts", PROBLEM, json_string(error.text), "See `journalctl -u bskd`.");
        return;
    }
    struct keeping_report keeping = keeping_report(status);
    report(doctor, "restarts", keeping.remedy ? WARNING : FINE, json_string(keeping.finding),
           keeping.remedy);
    json_decref(status);
}

static void check_daemon(struct doctor *doctor) {
    bsk_client *client = NULL;
    json_t *device;
    struct error error;
    if (daemon_connect(doctor->options, doctor->options->value[OPTION_DEVICE], &client, &error) &&
        daemon_device(client, &device, &error)) {
        check_device(doctor, device);
        check_handoff(doctor, client, json_is_true(json_object_get(device, "mps")));
        check_keeping(doctor, client);
        json_decref(device);
    } else {
        report(doctor, "device", PROBLEM, json_string(error.text),
               "See `journalctl -u bskd` for why the daemon does not serve.");
    }
    bsk_disconnect(client);
}

bool command_doctor(bsk_client *unused, const struct options *options, struct error *error) {
    static const struct column columns[] = {{"CHECK", "check", CELL_TEXT},
                                            {"VERDICT", "verdict", CELL_TEXT},
                                            {"FINDING", "finding", CELL_TEXT},
                                            {0}};
    struct doctor doctor = {options, json_array()};
    (void)unused;
    check_driver(&doctor);
    if (check_socket(&doctor))
        check_daemon(&doctor);
    print_list(options->value[OPTION_JSON], "checks", columns, json_incref(doctor.findings));
    size_t i;
    const json_t *finding;
    json_array_foreach (doctor.findings, i, finding)
        if (!options->value[OPTION_JSON] && json_text(finding, "remedy"))
            printf("\n%s: %s\n", json_text(finding, "check"), json_text(finding, "remedy"));
    json_decref(doctor.findings);
    return !doctor.problems || fail(error, BSK_UNAVAILABLE, "found %d problem%s", doctor.problems,
                                    doctor.problems > 1 ? "s" : "");
}
