#include "daemon/core/lifecycle.h"

#include "daemon/core/buffer.h"
#include "daemon/core/doorbell.h"
#include "daemon/core/handle.h"
#include "daemon/core/model_handle.h"
#include "daemon/log.h"

#include <stdlib.h>

enum { SPARE_CONNECTIONS = 16 };

/* Takes an ordinary place, or else for an administrator a spare one. */
static bool take_place(struct session *session, struct error *error) {
    struct core *core = session->core;
    if (core->connections >= core->config->max_connections) {
        error_set(error, BSK_LIMIT, "the daemon is at its max_connections of %zu",
                  core->connections);
    } else if (account_charge(session->account, QUOTA_CONNECTIONS, 1, error)) {
        core->connections++;
        return true;
    }
    if (!account_is_administrator(session->account) || core->spare_connections == SPARE_CONNECTIONS)
        return false;
    core->spare_connections++;
    session->over_limit = *error;
    return true;
}

static void leave_place(const struct session *session) {
    if (session->over_limit.code) {
        session->core->spare_connections--;
        return;
    }
    session->core->connections--;
    account_refund(session->account, QUOTA_CONNECTIONS, 1);
}

bool session_open(struct core *core, uid_t uid, pid_t pid, struct session **session,
                  struct error *error) {
    struct account *account;
    if (!core_account(core, uid, &account, error))
        return false;
    struct session *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct session){.core = core, .account = account, .pid = pid, .references = 1};
    if (!take_place(made, error)) {
        free(made);
        return false;
    }
    *session = made;
    return true;
}

static void on_disconnected(struct task *task) {
    struct session *session = CONTAINER_OF(task, struct session, client.disconnect);
    struct core *core = session->core;
    session_unref(session);
    core_end_work(core);
}

static void leave_device(struct session *session) {
    struct launcher *launcher = session->device->launcher;
    log_debug("process %d has left", session->pid);
    session->device->clients--;
    table_remove(&session->core->sessions, session->id);
    launcher_count_client(launcher, session->client.tenant.priority, -1);
    session->client.disconnect = (struct task){.kind = TASK_DISCONNECT, .done = on_disconnected};
    session->references++;
    core_begin_work(session->core);
    launcher_post(launcher, &session->client.disconnect);
}

void session_close(struct session *session) {
    session->connection = NULL;
    session->client.gone = true;
    if (session->device)
        leave_device(session);
    plan_destroy_all(session);
    doorbells_close(session);
    buffer_remove_all(session);
    reservation_forget_all(session);
    model_close_all(session);
    handle_close_all(session);
    for (size_t i = 0; i < COUNT_OF(session->pools); i++)
        allocation_pool_unref(session->pools[i]);
    leave_place(session);
    session_unref(session);
}
