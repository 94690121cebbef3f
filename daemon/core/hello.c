#include "daemon/core/hello.h"

#include "daemon/core/doorbell.h"
#include "daemon/core/name.h"
#include "daemon/core/report.h"
#include "daemon/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool choose_device(struct core *core, const Wire__Hello *hello, struct device **device,
                          struct error *error) {
    *device = core_find_device(core, hello->has_device ? hello->device : hello->preferred_device);
    if (*device)
        return true;
    if (!hello->has_device) {
        *device = core->devices;
        return true;
    }
    char served[400] = "";
    for (size_t i = 0, used = 0; i < core->device_count && used < sizeof served; i++)
        used += (size_t)snprintf(served + used, sizeof served - used, "%s%s", i ? ", " : "",
                                 core->devices[i].hardware->uuid);
    return fail(error, BSK_NOT_FOUND, "the daemon does not serve that device; it has %s", served);
}

static bool choose_tenant(struct device *device, const struct account *account,
                          const Wire__Hello *hello, struct tenant *tenant, struct error *error) {
    bsk_priority highest = (bsk_priority)account->rights[RIGHT_PRIORITY];
    bsk_priority priority =
        (bsk_priority)(hello->has_priority ? hello->priority : min64(BSK_PRIORITY_NORMAL, highest));
    if (priority > highest)
        return fail(error, BSK_DENIED, "user %u has a max_priority of %s, and asks for %s",
                    account->uid, protocol_priority_name(highest),
                    protocol_priority_name(priority));
    if (hello->share < 1 || hello->share > account->rights[RIGHT_SHARE])
        return fail(error, BSK_DENIED,
                    "user %u may have a share from 1 to its max_share of %" PRIu64 ", not %u",
                    account->uid, account->rights[RIGHT_SHARE], hello->share);
    struct user_share *user;
    if (!device_user_share(device, account, priority, &user, error))
        return false;
    tenant_init(tenant, user, priority, hello->share);
    return true;
}

bool hello_accept(struct request request, const Wire__Hello *hello, struct error *error) {
    struct session *session = request.session;
    struct device *device;
    char *name = NULL;
    int page;
    if (session->device)
        return fail(error, BSK_PROTOCOL, "this connection has already said hello");
    if (hello->protocol != PROTOCOL_VERSION)
        return fail(error, BSK_UNSUPPORTED, "the client speaks protocol %u, and the daemon %d",
                    hello->protocol, PROTOCOL_VERSION);
    /* Only bskctl may use a spare place, or an administrator's other clients would fill them. */
    if (session->over_limit.code && !protocol_bytes_equal(hello->name, "bskctl"))
        return fail(error, session->over_limit.code, "%s", session->over_limit.text);
    if (!choose_device(session->core, hello, &device, error) ||
        !choose_tenant(device, session->account, hello, &session->client.tenant, error) ||
        (hello->has_name && !name_copy(hello->name, &name, error)))
        return false;
    session->id = core_new_id(session->core);
    if (!table_insert(&session->core->sessions, session->id, session, error) ||
        !doorbells_open(session, &page, error)) {
        table_remove(&session->core->sessions, session->id);
        free(name);
        return false;
    }
    session->name = name;
    session->has_reconnected = hello->reconnects;
    session->device = device;
    device->clients++;
    launcher_count_client(device->launcher, session->client.tenant.priority, 1);
    session->client.id = session->id;
    log_debug("process %d of user %u has joined as \"%s\"", session->pid, session->account->uid,
              session->name ? session->name : "");
    report_welcome(request, page);
    close(page);
    return true;
}
