#pragma once

#include "client/lib/client.h"

/* A new connection that is to take the place of `client`'s: to its device, with its options. */
bool connect_again(const bsk_client *client, bsk_client **fresh, struct error *error);
