/* Notices to the service manager that must not hold up the event loop. */
#pragma once

/*
 * As sd_notify(), which blocks while the manager's socket is full. This drops the notice instead,
 * so it suits only those that repeat or that the manager can do without.
 */
void notify_if_possible(const char *state);
