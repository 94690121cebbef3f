/*
 * What `bskctl bench` prints: progress, then tables or JSON. A process has one report, which holds
 * the cases that have finished, so that a run that fails or is interrupted still gives those.
 */
#pragma once

#include "client/bskctl/bench/bench.h"

/*
 * `device` is from daemon_device(). From here on SIGINT and SIGTERM end the report, call `clean_up`
 * on another thread, and end the process. Call it before anything else starts a thread.
 */
bool report_start(const struct bench *bench, const json_t *device, void (*clean_up)(void),
                  struct error *error);

void report_start_suite(const struct suite *suite);
void report_end_suite(void);

/* Within a suite: ends its table, and starts another. That needs no `run` or `options`. */
void report_next_table(const struct suite *table);

/* Within a suite, before each of its cases. */
void report_progress(size_t done, size_t total);

/* Adds to a row an empty point for this many tokens, which the row owns. */
json_t *report_add_point(json_t *row, int64_t tokens);

/* The suite's rows so far, at a moment when every one is whole and checked. */
void report_keep(const json_t *rows);

/* `cause` says why the run stopped early, or is NULL. Returns the report, for the caller to free.
 */
json_t *report_end(const char *cause);
