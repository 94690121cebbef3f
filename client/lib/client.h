/* A connection's state and its requests, for libbsk's own files and bskctl. connect.c opens it. */
#pragma once

#include "client/lib/api.h"
#include "client/lib/doorbell.h"

struct plan_cache {
    pthread_mutex_t lock; /* taken after the register lock, and before the doorbells' */
    struct list entries;
    struct table by_hash;
};

/* What the client connects with, and reconnects with. */
struct greeting {
    struct sockaddr_un address;
    const char *name;
    bsk_priority priority;
    uint32_t share;
};

struct bsk_client {
    struct greeting greeting;
    pthread_mutex_t reconnect_lock; /* held by bsk_reconnect() */

    /*
     * Taken before all that follow. bsk_reconnect() takes it for writing. A call takes it for
     * reading, perhaps twice, while it uses the doorbells or changes what the connection holds.
     */
    pthread_rwlock_t connection_lock;

    struct rpc rpc;
    bsk_info info;
    atomic_bool daemon_takes_calls; /* or else only the first release's messages */
    atomic_bool daemon_has_direct;  /* it exports weights, and packs them from buffers */
    bool daemon_has_sources;        /* it remembers what a model was loaded from */
    char kernels[16];               /* the daemon's name for those that it runs */

    pthread_mutex_t register_lock; /* held while registrations change, so none is made twice */
    pthread_mutex_t regions_lock;
    struct table regions; /* by address */

    pthread_mutex_t handles_lock;
    struct table handles; /* handles.c's records, by id */

    struct doorbell_set *doorbells;
    struct list old_doorbells; /* of earlier connections, which graphs may still ring */
    atomic_bool has_lost_jobs; /* a restart cut off a job on a stream, and nobody has been told */
    struct table plans;
    struct plan_cache cache;
    pthread_mutex_t miss_lock; /* taken first, by a dispatch that needs the daemon */

    pthread_mutex_t direct_lock;   /* held while `direct` is made */
    struct direct *_Atomic direct; /* NULL until the connection first uses direct mode */
};

static inline bsk_client *client_hold(bsk_client *client) {
    pthread_rwlock_rdlock(&client->connection_lock);
    return client;
}

static inline void client_let_go(bsk_client *const *client) {
    pthread_rwlock_unlock(&(*client)->connection_lock);
}

/* Keeps bsk_reconnect() waiting until the block ends. */
#define HOLD_CONNECTION(client)                                                                    \
    __attribute__((cleanup(client_let_go), unused)) bsk_client *const holder = client_hold(client)

/* Fails unless `client` is one that this process may use. */
bool client_check(const bsk_client *client, struct error *error);

/* Fails unless there are as many jobs as one call takes. */
bool client_check_jobs(const bsk_client *client, const bsk_job *const *jobs, size_t count,
                       struct error *error);

/* For a request whose success says nothing more. */
bool client_call(bsk_client *client, Wire__Request *request, struct error *error);

/*
 * For a request that makes a buffer or a plan, or reopens a handle. `fd` is -1, or goes with it.
 * `*id` is 0, or the id that it had before the client reconnected.
 */
bool client_create(bsk_client *client, Wire__Request *request, int fd, uint64_t *id,
                   struct error *error);
