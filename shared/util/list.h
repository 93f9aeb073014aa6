/* Intrusive, circular, doubly linked lists. A head and a link are the same type; a zeroed link is unlisted.
 */
#pragma once

#include <assert.h>
#include <stdbool.h>

#include "shared/util/util.h"

struct list {
    struct list *previous, *next;
};

static inline void list_init(struct list *head)
{
    head->previous = head->next = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *link)
{
    return link->next != NULL;
}

static inline void list_append(struct list *head, struct list *link)
{
#ifdef __SANITIZE_ADDRESS__
    assert(!list_is_linked(link));
#endif
    link->previous = head->previous;
    link->next = head;
    head->previous->next = link;
    head->previous = link;
}

static inline void list_prepend(struct list *head, struct list *link)
{
    list_append(head->next, link);
}

static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->previous = link->next = NULL;
}

static inline void list_remove_if_linked(struct list *link)
{
    if (list_is_linked(link))
        list_remove(link);
}

static inline void *list_item(const struct list *head, struct list *link, size_t offset)
{
    return link == head ? NULL : (char *)link - offset;
}

/* NULL if the list is empty. */
#define list_first(head, type, member) ((type *)list_item(head, (head)->next, offsetof(type, member)))

/* `way` is next or previous. */
#define list_step(head, link, way, type, member)                                                             \
    ((type *)list_item(head, (link)->way, offsetof(type, member)))

/* These declare `item`. The body may remove or free it and those already visited, but no other item. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses. */
#define list_walk(way, type, item, head, member)                                                             \
    for (type *item = list_step(head, head, way, type, member), *item##_then;                                \
         item && (item##_then = list_step(head, &item->member, way, type, member), true);                    \
         item = item##_then)
/* NOLINTEND(bugprone-macro-parentheses) */
#define list_for_each(type, item, head, member) list_walk(next, type, item, head, member)
#define list_for_each_reversed(type, item, head, member) list_walk(previous, type, item, head, member)
