#include "client/bskctl/bench/report.h"

#include "client/bskctl/progress.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { CLEAN_UP_SECONDS = 5 };

static struct {
    pthread_mutex_t lock;      /* of the next two, and of the output */
    json_t *json;              /* NULL once it has ended */
    const struct suite *suite; /* that is running, or NULL */
    bool as_json;
    sigset_t signals;
    void (*clean_up)(void);
} report = {PTHREAD_MUTEX_INITIALIZER};

static json_t *suites(void) {
    return json_object_get(report.json, "suites");
}

static void end_suite(void) {
    const struct suite *suite = report.suite;
    report.suite = NULL;
    progress_clear();
    if (!suite || report.as_json)
        return;
    printf("\n%s\n", suite->name);
    print_table(suite->columns, json_object_get(suites(), suite->name));
    printf("%s", suite->legend ? suite->legend : "");
    fflush(stdout);
}

static json_t *end(const char *cause) {
    json_t *json = report.json;
    end_suite();
    if (cause)
        json_object_update_new(
            json, json_pack("{sb so*}", "incomplete", true, "error", json_string(cause)));
    if (report.as_json)
        print_json(json);
    fflush(stdout);
    report.json = NULL;
    return json;
}

/* A case may last long, or wait for ever on a daemon that has stopped, so this does not wait. */
static void *await_signal(void *unused) {
    int number;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL); /* or SIGPIPE could end the process before clean_up */
    sigwait(&report.signals, &number);
    const char *cause = number == SIGINT ? "interrupted by SIGINT" : "interrupted by SIGTERM";
    pthread_mutex_lock(&report.lock); /* for good, so that nothing more is printed */
    if (report.json)
        json_decref(end(cause));
    print_failure(cause);
    alarm(CLEAN_UP_SECONDS);
    report.clean_up();
    signal(number, SIG_DFL); /* a shell stops its script only for a child that died of the signal */
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &report.signals, NULL);
    return unused;
}

static void print_header(const json_t *json) {
    printf("%s, with the %s kernels, %s MPS. Every result is checked against FP64.\n"
           "Kernel times leave out the hand-off to the daemon, and client times include it.\n",
           json_text(json, "device"), json_text(json, "kernels"),
           json_is_true(json_object_get(json, "mps")) ? "under" : "without");
    if (json_text(json, "note"))
        printf("This is %s.\n", json_text(json, "note"));
    fflush(stdout);
}

bool report_start(const struct bench *bench, const json_t *device, void (*clean_up)(void),
                  struct error *error) {
    const char *note =
        bench->on_cpu  ? "the cpu backend: small sizes, no peers, and no guide to a GPU's speed"
        : bench->small ? "a quick check: small sizes, and no guide to the GPU's speed"
                       : NULL;
    pthread_t thread;
    report.json = json_pack(
        "{ss ss* ss* sO so* ss* s{}}", "version", BSK_VERSION, "device", json_text(device, "name"),
        "kernels", json_text(device, "kernels"), "mps", json_object_get(device, "mps"), "small",
        bench->small && !bench->on_cpu ? json_true() : NULL, "note", note, "suites");
    report.as_json = bench->options->value[OPTION_JSON] != NULL;
    report.clean_up = clean_up;
    if (!report.as_json)
        print_header(report.json);
    sigemptyset(&report.signals);
    sigaddset(&report.signals, SIGINT);
    sigaddset(&report.signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &report.signals, NULL);
    if (pthread_create(&thread, NULL, await_signal, NULL))
        return fail(error, BSK_SYSTEM, "cannot start a thread");
    pthread_detach(thread);
    return true;
}

void report_start_suite(const struct suite *suite) {
    pthread_mutex_lock(&report.lock);
    report.suite = suite;
    json_object_set_new(suites(), suite->name, json_array());
    pthread_mutex_unlock(&report.lock);
}

void report_end_suite(void) {
    pthread_mutex_lock(&report.lock);
    end_suite();
    pthread_mutex_unlock(&report.lock);
}

void report_next_table(const struct suite *table) {
    report_end_suite();
    report_start_suite(table);
}

void report_progress(size_t done, size_t total) {
    pthread_mutex_lock(&report.lock);
    progress_show_named(report.suite->name, done, total);
    pthread_mutex_unlock(&report.lock);
}

json_t *report_add_point(json_t *row, int64_t tokens) {
    json_t *point = json_object();
    char key[32];
    snprintf(key, sizeof key, "tokens_%" PRId64, tokens);
    json_object_set_new(row, key, point);
    return point;
}

void report_keep(const json_t *rows) {
    pthread_mutex_lock(&report.lock);
    json_object_set_new(suites(), report.suite->name, json_deep_copy(rows));
    pthread_mutex_unlock(&report.lock);
}

json_t *report_end(const char *cause) {
    pthread_mutex_lock(&report.lock);
    json_t *json = end(cause);
    pthread_mutex_unlock(&report.lock);
    return json;
}
