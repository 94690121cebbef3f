/* A connection's state and its requests, for libbsk's own files and bskctl. connect.c opens it. */
#pragma once

#include "client/lib/api.h"
#include "client/lib/doorbell.h"

struct plan_cache {
    pthread_mutex_t lock; /* taken after the register lock, and before the doorbells' */
    struct list entries;
    struct table by_hash;
};

struct bsk_client {
    struct rpc rpc;
    bsk_info info;
    bool daemon_takes_calls; /* or else only the first release's messages */
    bool daemon_has_direct;  /* it exports weights, and packs them from buffers */
    char kernels[16];        /* the daemon's name for those that it runs */

    pthread_mutex_t register_lock; /* held while registrations change, so none is made twice */
    pthread_mutex_t regions_lock;
    struct table regions; /* by address */

    struct doorbell_set *doorbells;
    struct table plans;
    struct plan_cache cache;
    pthread_mutex_t miss_lock; /* taken first, by a dispatch that needs the daemon */

    pthread_mutex_t direct_lock;   /* held while `direct` is made */
    struct direct *_Atomic direct; /* NULL until the connection first uses direct mode */
};

/* Fails unless `client` is one that this process may use. */
bool client_check(const bsk_client *client, struct error *error);

/* Fails unless there are as many jobs as one call takes. */
bool client_check_jobs(const bsk_client *client, const bsk_job *const *jobs, size_t count,
                       struct error *error);

/* For a request whose success says nothing more. */
bool client_call(bsk_client *client, Wire__Request *request, struct error *error);

/* For a request that makes a buffer or a handle. `fd` is -1, or goes with it. */
bool client_create(bsk_client *client, Wire__Request *request, int fd, uint64_t *id,
                   struct error *error);
