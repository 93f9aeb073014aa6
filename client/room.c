#include "client/room.h"

#include <stdlib.h>
#include <string.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"

enum {
    RESERVE_DIVISOR = 8,   /* this part of a resource is kept for groups that hold next to nothing */
    TRIFLE_DIVISOR = 128,  /* which is at most this part */
    SHARE_OF_THE_REST = 4, /* a group may hold this many times what it leaves free, beside the reserve */
};

/* A waiter's event loop may have stopped, or be blocked by the very call that is queued behind it. */
#define WAITER_EXPIRY (10 * MILLISECOND * IMUX_RETRY_MS)

/* A request that is held up by something other than its model must not use up that model's share. */
enum group_kind {
    GROUP_ORDERED,    /* of all models, since each keeps its room until the earlier ones have ended */
    GROUP_LINKED,     /* they wait for their sources */
    GROUP_TICKETLESS, /* they cannot queue, so their model's waiters would keep them out for ever */
    GROUP_PLAIN
};

struct room_group {
    struct list link, waiters;
    size_t held[ROOM_RESOURCE_COUNT];
    size_t hold_count;
    enum group_kind kind;
    char model[IMUX_MAX_NAME + 1];
};

struct room_waiter {
    struct list link;
    struct room_need need;
    int64_t last_attempt;
    uint64_t blocked_at; /* the last number when it first found no gap under rule 3, or 0 */
};

void room_init(struct room *room)
{
    *room = (struct room){.last_number = 1};
    list_init(&room->groups);
    list_init(&room->spare_waiters);
    for (size_t i = 0; i < ROOM_RESOURCE_COUNT; i++)
        list_init(&room->holds[i]);
}

void room_destroy(struct room *room)
{
    room_drop_waiters(room);
    list_for_each(struct room_waiter, waiter, &room->spare_waiters, link)
        free(waiter);
    list_for_each(struct room_group, group, &room->groups, link)
        free(group);
}

void room_reset(struct room *room, uint32_t window, struct ranges *host, struct ranges *device)
{
    room->window = window;
    room->arenas[IMUX_HOST] = host;
    room->arenas[IMUX_DEVICE] = device;
    for (size_t i = 0; i < ROOM_RESOURCE_COUNT; i++)
        list_for_each(struct room_hold, hold, &room->holds[i], link)
            room_give_back(room, hold);
    /* They could not renew their tickets while they waited for the broker. */
    list_for_each(struct room_group, group, &room->groups, link)
        list_for_each(struct room_waiter, waiter, &group->waiters, link)
            waiter->last_attempt = clock_now();
}

static enum group_kind kind_of(const imux_request *request)
{
    if (!request->unordered)
        return GROUP_ORDERED;
    if (!request->ticket)
        return GROUP_TICKETLESS;
    return request->link_count ? GROUP_LINKED : GROUP_PLAIN;
}

/* NULL if memory has run out. */
static struct room_group *find_group(struct room *room, enum group_kind kind, const char *model)
{
    struct room_group *idle = NULL;
    list_for_each(struct room_group, group, &room->groups, link) {
        if (group->kind == kind && strcmp(group->model, model) == 0)
            return group;
        if (group->hold_count == 0 && list_is_empty(&group->waiters))
            idle = group;
    }
    if (!idle) {
        if (!(idle = calloc(1, sizeof *idle)))
            return NULL;
        list_init(&idle->waiters);
        list_append(&room->groups, &idle->link);
    }
    idle->kind = kind;
    memcpy(idle->model, model, strlen(model) + 1);
    return idle;
}

static void note_model(struct room *room, const char *model)
{
    if (!room->first_model[0])
        memcpy(room->first_model, model, strlen(model) + 1);
    else if (!room->has_several_models && model[0])
        room->has_several_models = strcmp(room->first_model, model) != 0;
}

static struct room_waiter *find_waiter(const struct room_group *group, imux_ticket ticket)
{
    if (!ticket)
        return NULL;
    list_for_each(struct room_waiter, waiter, &group->waiters, link)
        if (waiter->need.ticket == ticket)
            return waiter;
    return NULL;
}

imux_status room_start_need(struct room *room, const imux_request *request, struct room_need *need,
                            imux_error *error)
{
    enum group_kind kind = kind_of(request);
    struct room_group *group = find_group(room, kind, kind == GROUP_ORDERED ? "" : request->model);
    if (!group)
        return error_from_errno(error, "cannot allocate a model's record");
    note_model(room, request->model);
    if (room->waiter_count)
        room->last_attempt = clock_now();
    *need = (struct room_need){.group = group, .leaves_room = request->leaves_room};
    if (request->ticket && find_waiter(group, *request->ticket))
        need->ticket = *request->ticket;
    return IMUX_OK;
}

static size_t free_amount(const struct room *room, enum room_resource resource)
{
    if (resource == ROOM_SLOTS)
        return room->window - room->held[ROOM_SLOTS];
    return room->arenas[resource]->capacity - room->arenas[resource]->used;
}

/* What the user has taken with imux_alloc is not there to be shared. */
static size_t shared_amount(const struct room *room, enum room_resource resource)
{
    return free_amount(room, resource) + room->held[resource];
}

static bool is_within_share(const struct room *room, const struct room_need *need,
                            enum room_resource resource)
{
    size_t held = need->group->held[resource], amount = need->amounts[resource];
    size_t shared = shared_amount(room, resource), left = free_amount(room, resource);
    if (held == 0 || held + amount <= shared / TRIFLE_DIVISOR || !(need->leaves_room || room->is_contended))
        return true;
    /* One slot is a large part of so small a window, and no other model is known to need it. */
    if (resource == ROOM_SLOTS && shared <= SHARE_OF_THE_REST && !room->has_several_models)
        return true;
    size_t spoken_for = amount + shared / RESERVE_DIVISOR;
    return left > spoken_for && held + amount <= SHARE_OF_THE_REST * (left - spoken_for);
}

/* The group's first waiter for the resource, if that came before `need`. */
static const struct room_waiter *waiter_ahead(const struct room *room, const struct room_group *group,
                                              const struct room_need *need, enum room_resource resource)
{
    list_for_each(struct room_waiter, waiter, &group->waiters, link) {
        if (need->ticket && waiter->need.ticket >= need->ticket)
            break;
        if (waiter->need.amounts[resource] && room->last_attempt - waiter->last_attempt < WAITER_EXPIRY)
            return waiter;
    }
    return NULL;
}

/* Whether both would find a gap, in this order. The first may be 0. */
static bool would_fit(struct ranges *arena, size_t first, size_t second)
{
    size_t offset;
    uint32_t first_id = first ? ranges_allocate(arena, first, &offset) : 0;
    uint32_t second_id = first_id || !first ? ranges_allocate(arena, second, &offset) : 0;
    if (second_id)
        ranges_free(arena, second_id);
    if (first_id)
        ranges_free(arena, first_id);
    return second_id != 0;
}

/* Whether room that was taken before the waiter was blocked is still held. NULL stands for a newcomer. */
static bool awaits_earlier(const struct room *room, const struct room_waiter *waiter,
                           enum room_resource resource)
{
    const struct room_hold *oldest = list_first(&room->holds[resource], struct room_hold, link);
    return oldest && (!waiter || !waiter->blocked_at || oldest->number <= waiter->blocked_at);
}

/*
 * The exception to rule 3. A large waiter may wait long for a slow model, and a quick one must not wait with
 * it. So small requests pass, one for each group at a time, until only those that have passed are in its way.
 */
static bool may_pass(const struct room *room, const struct room_need *need, const struct room_waiter *waiter,
                     enum room_resource resource)
{
    size_t amount = need->amounts[resource], awaited = waiter->need.amounts[resource];
    if (would_fit(room->arenas[resource], 0, awaited))
        return would_fit(room->arenas[resource], amount, awaited);
    return need->group->held[resource] == 0 && amount <= shared_amount(room, resource) / RESERVE_DIVISOR &&
           (room->held[resource] == 0 || awaits_earlier(room, waiter, resource) ||
            awaits_earlier(room, waiter, ROOM_SLOTS));
}

static bool admits_to(const struct room *room, const struct room_need *need, enum room_resource resource)
{
    if (waiter_ahead(room, need->group, need, resource) || !is_within_share(room, need, resource))
        return false;
    size_t slots = 1;
    list_for_each(struct room_group, group, &room->groups, link) {
        const struct room_waiter *waiter =
            group->held[resource] ? NULL : waiter_ahead(room, group, need, resource);
        if (waiter && resource != ROOM_SLOTS && !may_pass(room, need, waiter, resource))
            return false;
        slots += waiter != NULL;
    }
    return resource != ROOM_SLOTS || slots <= free_amount(room, ROOM_SLOTS);
}

bool room_admits(const struct room *room, const struct room_need *need, enum room_resource *lacking)
{
    if (room->waiter_count == 0 && need->group->hold_count == 0 && free_amount(room, ROOM_SLOTS) > 0)
        return true;
    for (*lacking = 0; *lacking < ROOM_RESOURCE_COUNT; (*lacking)++)
        if (need->amounts[*lacking] && !admits_to(room, need, *lacking))
            return false;
    return true;
}

void room_take(struct room *room, struct room_hold *hold, struct room_group *group,
               enum room_resource resource, size_t amount)
{
    *hold = (struct room_hold){
        .group = group, .resource = resource, .amount = amount, .number = ++room->last_number};
    list_append(&room->holds[resource], &hold->link);
    room->held[resource] += amount;
    group->held[resource] += amount;
    group->hold_count++;
}

void room_give_back(struct room *room, struct room_hold *hold)
{
    if (!hold->group)
        return;
    list_remove(&hold->link);
    room->held[hold->resource] -= hold->amount;
    hold->group->held[hold->resource] -= hold->amount;
    hold->group->hold_count--;
    hold->group = NULL;
}

bool room_may_come_back(const struct room *room, const struct room_need *need, imux_memory memory)
{
    return room->held[memory] || awaits_earlier(room, find_waiter(need->group, need->ticket), ROOM_SLOTS);
}

/* NULL if memory has run out. */
static struct room_waiter *add_waiter(struct room *room, struct room_need *need)
{
    struct room_waiter *waiter = list_first(&room->spare_waiters, struct room_waiter, link);
    if (waiter)
        list_remove(&waiter->link);
    else if (!(waiter = calloc(1, sizeof *waiter)))
        return NULL;
    list_append(&need->group->waiters, &waiter->link);
    room->waiter_count++;
    waiter->blocked_at = 0;
    need->ticket = ++room->last_number;
    return waiter;
}

imux_status room_wait(struct room *room, struct room_need *need, enum room_resource lacking,
                      bool found_no_gap, imux_error *error)
{
    struct room_waiter *waiter = find_waiter(need->group, need->ticket);
    if (!waiter && !(waiter = add_waiter(room, need)))
        return error_from_errno(error, "cannot allocate a ticket's record");
    waiter->need = *need;
    waiter->last_attempt = room->last_attempt = clock_now();
    if (need->group->held[lacking] == 0) {
        room->is_contended = room->has_several_models;
        if (found_no_gap && !waiter->blocked_at)
            waiter->blocked_at = room->last_number;
    }
    return IMUX_OK;
}

static void remove_waiter(struct room *room, struct room_waiter *waiter)
{
    list_remove(&waiter->link);
    list_prepend(&room->spare_waiters, &waiter->link);
    room->waiter_count--;
}

bool room_leave(struct room *room, imux_ticket ticket)
{
    list_for_each(struct room_group, group, &room->groups, link) {
        struct room_waiter *waiter = find_waiter(group, ticket);
        if (waiter) {
            remove_waiter(room, waiter);
            return true;
        }
    }
    return false;
}

void room_drop_waiters(struct room *room)
{
    list_for_each(struct room_group, group, &room->groups, link)
        list_for_each(struct room_waiter, waiter, &group->waiters, link)
            remove_waiter(room, waiter);
}
