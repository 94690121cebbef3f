/* bskctl: inspects, manages and measures a bskd. */
#include "base/macros.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/print.h"

#include <limits.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: bskctl COMMAND [--json] [--socket PATH]\n"
    "\n"
    "  status                    the daemon and its devices\n"
    "  models                    the models that you may use, their versions and their users\n"
    "  weights [PATTERN]         the weights and who has mapped them; of one model, or a glob\n"
    "  clients                   your clients; for an administrator, everyone's\n"
    "  top [--interval S] [--once]   each client's share of the GPU, its jobs and their latency\n"
    "  metrics [-o FILE]         in Prometheus's text format\n"
    "  doctor [--device D]       check the driver, socket, device, MPS and hand-off\n"
    "  load NAME FILE            load safetensors or Matrix Market; a folder loads as a whole "
    "model\n"
    "      --tensor KEY          which matrix, if there are several\n"
    "      --dtype f16|bf16|fp8|int8|nvfp4|int4|mxfp4|int8a16|fp8a16\n"
    "      --group-size 32|64|128|row    the columns that share a scale: int4 (128), int8a16 "
    "(row)\n"
    "      --zero-points         give each of those groups a zero point too\n"
    "      --block RxC           keep just the blocks that hold a non-zero\n"
    "      --2:4  --prune        it is 2:4 already, or is to be made so\n"
    "      --sparse  --dense     store just its non-zeros, or every element\n"
    "      --fuse                join a model's q, k and v projections, and its gate and up\n"
    "      --stack-experts       make two batches of a layer's experts, as the MoE job takes them\n"
    "      --mla                 add W_UK and W_UV to DeepSeek's attention, to decode on its "
    "latents\n"
    "      --keep PATTERN        these layers stay 16-bit and dense; may be repeated\n"
    "      --file PATH           store this file with the model; may be repeated\n"
    "      --shared              other users may open it\n"
    "      --trust-users         they may also map it for direct mode, and so could change it\n"
    "      --if-changed          do nothing if NAME was loaded from the same files, with these "
    "options\n"
    "      --device D            a UUID, or a place in the list that status prints\n"
    "  gemm NAME IN -o OUT       read tensor x from a safetensors file, and write y = x * W'\n"
    "  unload NAME [--device D]  remove NAME and NAME/..., from every device unless D is given\n"
    "  tune NAME... [--device D] find the fastest kernels of NAME and NAME/..., for later handles\n"
    "      --cache FILE          where results are kept (~/.cache/bsk/tuning.json)\n"
    "      --again               measure, even if the cache has results\n"
    "  bench [SUITE...]          time and check: bsr dense sparse24 nvfp4 mla handoff tenants,\n"
    "                            and only if named: layers moe step scattered\n"
    "      --device D\n"
    "      --compare OLD.json    fail if a case is slower than in that --json report\n"
    "      --repeats N           launches to take the median of (21)\n"
    "      --small               small sizes and no rests: a quick check, and no guide to speed\n"
    "      --shape TxFxD         for the GEMM suites: tokens, features and depth\n"
    "      --dtype f16|bf16|fp8|int8\n"
    "      --kernel NAME         for the GEMM suites: one of the tuner's candidates\n"
    "      --block RxC  --density SHARE  --power-law    for bsr\n"
    "      --sweep               for bsr: every density, block and batch size, against cuBLAS\n"
    "      --batch N  --heads N  --tokens N  --context N  --cache 16-bit|fp8|nvfp4    for mla\n"
    "      --format NAME  --model NAME    for layers and moe: just that one\n"
    "      --format NAME  --context N     for step\n"
    "      --density SHARE  --power-law  --file MATRIX.mtx    for scattered\n"
    "\n"
    "The socket is --socket, else $BSK_SOCKET, else /run/bsk/bsk.sock.\n";

static const struct command {
    const char *name;
    int least_arguments, most_arguments;
    uint64_t options;
    bool (*run)(bsk_client *client, const struct options *options, struct error *error);
    bool (*check)(const struct options *options, struct error *error);
    bool connects_itself;
} commands[] = {
    {"status", 0, 0, 0, command_status, NULL},
    {"models", 0, 0, 0, command_models, NULL},
    {"weights", 0, 1, 0, command_weights, NULL},
    {"clients", 0, 0, 0, command_clients, NULL},
    {"top", 0, 0, OPTION(INTERVAL) | OPTION(ONCE), command_top, command_top_check},
    {"metrics", 0, 0, OPTION(OUTPUT), command_metrics, NULL, true},
    {"doctor", 0, 0, OPTION(DEVICE), command_doctor, NULL, true},
    {"load", 2, 2,
     OPTION(DEVICE) | OPTION(TENSOR) | OPTION(BLOCK) | OPTION(2_4) | OPTION(PRUNE) |
         OPTION(SPARSE) | OPTION(DENSE) | OPTION(DTYPE) | OPTION(GROUP_SIZE) | OPTION(ZERO_POINTS) |
         OPTION(FUSE) | OPTION(STACK_EXPERTS) | OPTION(MLA) | OPTION(KEEP) | OPTION(FILE) |
         OPTION(SHARED) | OPTION(TRUST_USERS) | OPTION(IF_CHANGED),
     command_load, command_load_check},
    {"gemm", 2, 2, OPTION(DEVICE) | OPTION(OUTPUT), command_gemm, command_gemm_check},
    {"unload", 1, 1, OPTION(DEVICE), command_unload, NULL},
    {"tune", 1, INT_MAX, OPTION(DEVICE) | OPTION(CACHE) | OPTION(AGAIN), command_tune, NULL},
    {"bench", 0, INT_MAX, UINT64_MAX, command_bench, command_bench_check},
    {"neighbour", 2, 2, OPTION(DEVICE) | OPTION(SMALL), command_neighbour, NULL},
};

static bool find_command(const struct options *options, const struct command **found,
                         struct error *error) {
    if (!options->word_count)
        return fail(error, WRONG_USAGE, "give a command");
    for (const struct command *command = commands; command < commands + COUNT_OF(commands);
         command++) {
        if (strcmp(command->name, options->words[0]) != 0)
            continue;
        int arguments = options->word_count - 1;
        if (arguments < command->least_arguments || arguments > command->most_arguments)
            return fail(error, WRONG_USAGE, "too %s arguments for %s",
                        arguments < command->least_arguments ? "few" : "many", command->name);
        *found = command;
        return options_allow(options, command->options | OPTION(SOCKET) | OPTION(JSON), error) &&
               (!command->check || command->check(options, error));
    }
    return fail(error, WRONG_USAGE, "there is no command \"%s\"", options->words[0]);
}

static bool run(int argc, char **argv, struct error *error) {
    struct options options;
    const struct command *command;
    bsk_client *client;
    if (!options_parse(argc, argv, &options, error))
        return false;
    if (options.value[OPTION_HELP] || options.value[OPTION_VERSION]) {
        fputs(options.value[OPTION_HELP] ? usage : "bskctl " BSK_VERSION "\n", stdout);
        return true;
    }
    if (!find_command(&options, &command, error))
        return false;
    if (command->connects_itself)
        return command->run(NULL, &options, error);
    if (!daemon_connect(&options, options.value[OPTION_DEVICE], &client, error))
        return false;
    bool ok = command->run(client, &options, error);
    bsk_disconnect(client);
    return ok;
}

int main(int argc, char **argv) {
    struct error error;
    if (run(argc, argv, &error) &&
        (!fflush(stdout) || fail_errno(&error, "cannot write the output")) &&
        (!ferror(stdout) || fail(&error, BSK_SYSTEM, "cannot write the output")))
        return EXIT_SUCCESS;
    print_failure(error.text);
    if (error.code != WRONG_USAGE)
        return EXIT_FAILURE;
    fprintf(stderr, "\n%s", usage);
    return EXIT_USAGE;
}
