#include "client/bskctl/keeping.h"

#include "client/bskctl/print.h"

struct keeping_report keeping_report(const json_t *status) {
    const json_t *store = json_object_get(status, "store");
    if (!json_is_object(store))
        return (struct keeping_report){
            "weights are not kept across restarts: the daemon has no descriptor store",
            "Run bskd from its systemd unit, bskd.service, which gives it one."};
    struct keeping_report report = {.remedy = json_text(store, "failure")};
    double kept = json_number(store, "kept_weights");
    if (report.remedy)
        snprintf(report.finding, sizeof report.finding,
                 "only %.0f of %.0f named weights are kept across restarts", kept,
                 kept + json_number(store, "unkept_weights"));
    else
        snprintf(report.finding, sizeof report.finding,
                 "named weights are kept across restarts: %.0f now", kept);
    return report;
}
