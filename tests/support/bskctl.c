#include "tests/support/bskctl.h"

#include "tests/support/process.h"

json_t *ask(const char *command) {
    static json_t *answer;
    const struct outcome *outcome = process_run("bskctl %s --json", command);
    json_decref(answer);
    answer = json_loads(outcome->out, 0, NULL);
    if (outcome->status || !answer)
        fail_test("bskctl %s gave no JSON: %s", command, outcome->err);
    return answer;
}
