/* A circular, intrusive, doubly linked list. The head is a link too. */
#pragma once

#include "base/macros.h"

#include <stdbool.h>

struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *head) {
    head->prev = head->next = head;
}

static inline bool list_empty(const struct list *head) {
    return head->next == head;
}

static inline void list_append(struct list *head, struct list *link) {
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}

static inline void list_prepend(struct list *head, struct list *link) {
    list_append(head->next, link);
}

/* Leaves the link as an empty list, so removing it again is harmless. */
static inline void list_remove(struct list *link) {
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline struct list *list_pop(struct list *head) {
    struct list *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    head->next->prev = head;
    list_init(first);
    return first;
}

/* Moves all of `from` to the end of `to`. */
static inline void list_move_all(struct list *to, struct list *from) {
    for (struct list *link; (link = list_pop(from));)
        list_append(to, link);
}

/* The body may remove `link`, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `link` is being declared.
#define list_for_each(link, head)                                                                  \
    for (struct list *link = (head)->next, *link##_next = (link)->next; (link) != (head);          \
         (link) = link##_next, link##_next = (link)->next)
// NOLINTEND(bugprone-macro-parentheses)
