#include "daemon/core/session.h"

#include "daemon/core/buffer.h"
#include "daemon/core/name.h"
#include "daemon/core/report.h"
#include "daemon/core/weight.h"

#include <stdio.h>
#include <stdlib.h>

bool session_open(struct core *core, uid_t uid, pid_t pid, struct session **session,
                  struct error *error) {
    struct account *account;
    if (!core_account(core, uid, &account, error))
        return false;
    struct session *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    if (!account_charge(account, QUOTA_CONNECTIONS, 1, error)) {
        free(made);
        return false;
    }
    *made = (struct session){.core = core, .account = account, .pid = pid, .references = 1};
    tenant_init(&made->customer.tenant);
    *session = made;
    return true;
}

static void session_unref(struct session *session) {
    if (--session->references)
        return;
    free(session->name);
    free(session);
}

void session_close(struct session *session) {
    session->connection = NULL;
    session->customer.gone = true;
    if (session->device) {
        session->device->clients--;
        table_remove(&session->core->sessions, session->id);
    }
    buffer_remove_all(session);
    weight_close_all(session);
    account_refund(session->account, QUOTA_CONNECTIONS, 1);
    session_unref(session);
}

struct request request_begin(struct session *session, uint64_t id) {
    session->references++;
    core_begin_work(session->core);
    return (struct request){session, id};
}

void request_answer(struct request request, Wire__Reply *reply) {
    struct core *core = request.session->core;
    reply->id = request.id;
    if (request.session->connection)
        request.session->send(request.session->connection, reply);
    session_unref(request.session);
    core_end_work(core);
}

void request_succeed(struct request request) {
    request_answer(request, &(Wire__Reply){MESSAGE(reply)});
}

void request_created(struct request request, uint64_t id) {
    Wire__Id created = {MESSAGE(id), .id = id};
    request_answer(request, &REPLY(CREATED, created, &created));
}

void request_fail(struct request request, const struct error *error) {
    Wire__Error failure = protocol_error(error);
    request_answer(request, &REPLY(ERROR, error, &failure));
}

static struct device *find_device(struct core *core, ProtobufCBinaryData uuid) {
    for (size_t i = 0; i < core->device_count; i++)
        if (protocol_bytes_equal(uuid, core->devices[i].hardware->uuid))
            return &core->devices[i];
    return NULL;
}

static bool choose_device(struct core *core, const Wire__Hello *hello, struct device **device,
                          struct error *error) {
    *device = find_device(core, hello->has_device ? hello->device : hello->preferred_device);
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

bool session_hello(struct request request, const Wire__Hello *hello, struct error *error) {
    struct session *session = request.session;
    struct device *device;
    char *name = NULL;
    if (session->device)
        return fail(error, BSK_PROTOCOL, "this connection has already said hello");
    if (hello->protocol != PROTOCOL_VERSION)
        return fail(error, BSK_UNSUPPORTED, "the client speaks protocol %u, and the daemon %d",
                    hello->protocol, PROTOCOL_VERSION);
    if (!choose_device(session->core, hello, &device, error) ||
        (hello->has_name && !name_copy(hello->name, &name, error)))
        return false;
    session->id = core_new_id(session->core);
    if (!table_insert(&session->core->sessions, session->id, session, error)) {
        free(name);
        return false;
    }
    session->name = name;
    session->device = device;
    device->clients++;
    report_welcome(request);
    return true;
}
