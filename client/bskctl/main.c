/* bskctl: inspects, tends and measures a bskd. */
#include "base/macros.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"

#include <limits.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: bskctl COMMAND [--json] [--socket PATH]\n"
    "\n"
    "  status                    the daemon and its devices\n"
    "  weights                   the weights that you may use\n"
    "  clients                   your clients; for an administrator, everyone's\n"
    "  unload NAME [--device D]  remove a weight's name, from every device unless D is given\n"
    "  tune NAME... [--device D] find each weight's fastest kernels, for the handles opened later\n"
    "      --cache FILE          where results are kept (~/.cache/bsk/tuning.json)\n"
    "      --again               measure, even if the cache has results\n"
    "  bench [SUITE...]          time checked jobs: bsr, dense, mla, handoff, tenants\n"
    "      --device D            a UUID, or a place in the list that status prints\n"
    "      --repeats N           launches to take the median of (21)\n"
    "      --shape TxFxD         for bsr and dense: tokens, features and depth\n"
    "      --dtype f16|bf16\n"
    "      --kernel NAME         for bsr and dense: one of the tuner's candidates\n"
    "      --block RxC  --density SHARE  --power-law    for bsr\n"
    "      --sweep               for bsr: every density, block and batch size, against cuBLAS\n"
    "      --batch N  --heads N  --tokens N  --context N  --cache 16-bit|fp8|nvfp4    for mla\n"
    "\n"
    "The socket is --socket, else $BSK_SOCKET, else /run/bsk/bsk.sock.\n";

static const struct command {
    const char *name;
    int least_arguments, most_arguments;
    unsigned options;
    bool (*run)(bsk_client *client, const struct options *options, struct error *error);
    bool (*check)(const struct options *options, struct error *error);
} commands[] = {
    {"status", 0, 0, 0, command_status, NULL},
    {"weights", 0, 0, 0, command_weights, NULL},
    {"clients", 0, 0, 0, command_clients, NULL},
    {"unload", 1, 1, OPTION(DEVICE), command_unload, NULL},
    {"tune", 1, INT_MAX, OPTION(DEVICE) | OPTION(CACHE) | OPTION(AGAIN), command_tune, NULL},
    {"bench", 0, INT_MAX, UINT_MAX, command_bench, command_bench_check},
    {"neighbour", 1, 1, OPTION(DEVICE), command_neighbour, NULL},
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
    if (!find_command(&options, &command, error) ||
        !daemon_connect(&options, options.value[OPTION_DEVICE], &client, error))
        return false;
    bool ok = command->run(client, &options, error);
    bsk_disconnect(client);
    return ok;
}

int main(int argc, char **argv) {
    struct error error;
    if (run(argc, argv, &error) &&
        (!fflush(stdout) || fail_errno(&error, "cannot write the output")))
        return EXIT_SUCCESS;
    fprintf(stderr, "bskctl: %s\n", error.text);
    if (error.code != WRONG_USAGE)
        return EXIT_FAILURE;
    fprintf(stderr, "\n%s", usage);
    return EXIT_USAGE;
}
