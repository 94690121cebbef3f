/* The processes that use something, for a report: each once, and only those that the asker may see.
 */
#pragma once

#include "daemon/core/session.h"

enum { MOST_LISTED_PROCESSES = 32 };

struct process_list {
    const struct account *viewer, *owner; /* the owner of the thing sees all who use it */
    size_t count;
    Wire__Process processes[MOST_LISTED_PROCESSES];
    Wire__Process *list[MOST_LISTED_PROCESSES];
};

void process_list_init(struct process_list *list, const struct account *viewer,
                       const struct account *owner);
void process_list_add(struct process_list *list, const struct session *session);
