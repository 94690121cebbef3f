#include "daemon/core/process_list.h"

void process_list_init(struct process_list *list, const struct account *viewer,
                       const struct account *owner) {
    list->viewer = viewer;
    list->owner = owner;
    list->count = 0;
}

void process_list_add(struct process_list *list, const struct session *session) {
    Wire__Process process = {MESSAGE(process), (uint32_t)session->pid, session->account->uid};
    if (list->count == MOST_LISTED_PROCESSES ||
        !(list->viewer == list->owner || session_is_visible(session, list->viewer)))
        return;
    for (size_t i = 0; i < list->count; i++)
        if (list->processes[i].pid == process.pid && list->processes[i].uid == process.uid)
            return;
    list->processes[list->count] = process;
    list->list[list->count] = &list->processes[list->count];
    list->count++;
}
