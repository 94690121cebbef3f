#include "daemon/server/server.h"

#include "daemon/core/doorbell.h"
#include "daemon/core/weight_name.h"
#include "daemon/log.h"
#include "daemon/server/connection.h"
#include "daemon/server/notify.h"
#include "daemon/server/watchdog.h"
#include "daemon/store/store.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum { ACCEPTS_A_TURN = 16, ACCEPT_PAUSE_MS = 100, LAST_REPLIES_MS = 2000 };

struct server {
    uv_loop_t loop;
    struct core core;
    struct connections connections;
    struct listener *listener;
    uv_poll_t arrivals;
    uv_timer_t timer; /* ends a pause in accepting, or a drain's wait for clients to read */
    uv_signal_t signals[2];
    struct watchdog watchdog;
    struct store store;
};

static void on_arrivals(uv_poll_t *poll, int status, int events);

static void resume_accepting(uv_timer_t *timer) {
    uv_poll_start(&CONTAINER_OF(timer, struct server, timer)->arrivals, UV_READABLE, on_arrivals);
}

static void on_arrivals(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    struct server *server = CONTAINER_OF(poll, struct server, arrivals);
    for (int i = 0; i < ACCEPTS_A_TURN; i++) {
        int socket = accept4(server->listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0) {
            connections_add(&server->connections, socket);
            continue;
        }
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            log_warning("cannot accept a client: %m");
            uv_poll_stop(poll);
            uv_timer_start(&server->timer, resume_accepting, ACCEPT_PAUSE_MS, 0);
        }
        return;
    }
}

static void stop_waiting_for_readers(uv_timer_t *timer) {
    static const struct error reason = {BSK_UNAVAILABLE, "the daemon has shut down"};
    connections_dismiss(&CONTAINER_OF(timer, struct server, timer)->connections, &reason);
}

/*
 * A drain finishes the open requests, then closes the connections, then releases all memory. What
 * the descriptor store has stays there.
 */
static void advance_drain(void *context) {
    struct server *server = context;
    if (!server->core.draining || server->core.busy)
        return;
    if (!server->connections.closing) {
        connections_finish(&server->connections);
        uv_timer_start(&server->timer, stop_waiting_for_readers, LAST_REPLIES_MS, 0);
    }
    if (server->connections.count)
        return;
    weight_unload_all(&server->core);
    if (!server->core.busy)
        uv_stop(&server->loop);
}

static void on_connection_closed(struct connections *set) {
    advance_drain(CONTAINER_OF(set, struct server, connections));
}

static void on_signal(uv_signal_t *signal, int number) {
    struct server *server = signal->data;
    if (server->core.draining) {
        log_warning("a second signal: stopping without the drain");
        _exit(EXIT_FAILURE);
    }
    log_info("%s: finishing accepted work", strsignal(number));
    notify_if_possible("STOPPING=1");
    server->core.draining = true;
    uv_timer_stop(&server->timer);
    uv_close((uv_handle_t *)&server->arrivals, NULL);
    listener_close(server->listener);
    core_begin_work(&server->core);
    for (size_t i = 0; i < server->core.sessions.count; i++) /* a stream may never ring */
        doorbells_close(server->core.sessions.entries[i].value);
    core_end_work(&server->core);
}

/* The context is beyond repair, and cleaning up in it could hang. A new process gets a new one. */
static void on_device_lost(void *context, const struct error *error) {
    struct server *server = context;
    log_error("%s; exiting", error->text);
    listener_close(server->listener);
    connections_dismiss(&server->connections, error);
    _exit(EXIT_FAILURE);
}

static bool start_serving(struct server *server, struct table *stored, struct error *error) {
    const int numbers[COUNT_OF(server->signals)] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    uv_timer_init(&server->loop, &server->timer);

    if (!listener_listen(server->listener, (mode_t)server->core.config->socket_mode, error))
        return false;
    int status = uv_poll_init(&server->loop, &server->arrivals, server->listener->socket);
    if (status)
        return fail(error, BSK_SYSTEM, "cannot watch the socket: %s", uv_strerror(status));
    store_start(&server->store, &server->core, stored);
    fd_table_free(stored);
    resume_accepting(&server->timer);
    log_info("ready on %s", server->listener->address.sun_path);
    sd_notify(false, "READY=1");
    watchdog_start(&server->watchdog, &server->core);
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

bool server_run(struct listener *listener, struct table *stored, const struct device_list *devices,
                const struct config *config, struct error *error) {
    struct server server = {.listener = listener};
    server.connections = (struct connections){.core = &server.core, .closed = on_connection_closed};
    list_init(&server.connections.all);
    list_init(&server.connections.ended);
    int status = uv_loop_init(&server.loop);
    if (status)
        return fail(error, BSK_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));

    struct core_events events = {advance_drain, on_device_lost, &server};
    bool ok = core_start(&server.core, &server.loop, config, devices, events, error) &&
              start_serving(&server, stored, error);
    if (ok)
        uv_run(&server.loop, UV_RUN_DEFAULT);

    store_stop(&server.store);
    core_stop(&server.core);
    uv_walk(&server.loop, close_handle, NULL);
    uv_run(&server.loop, UV_RUN_DEFAULT);
    uv_loop_close(&server.loop);
    return ok;
}
