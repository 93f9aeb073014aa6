/*
 * Decides which request may take room, which is slots of the window and bytes of the input arenas. Requests
 * are grouped by model, and three rules apply:
 *
 *   1. Within a group, waiters go in the order of their arrival.
 *   2. A group takes only its share, so a slow one leaves room for others. It may always have one request.
 *   3. A waiter whose group holds nothing goes before the later requests of all groups.
 *
 * By the first rule a waiter's group drains, and so every waiter comes under the third.
 */
#pragma once

#include "client/infermux.h"
#include "shared/protocol/ranges.h"
#include "shared/util/list.h"

enum room_resource { ROOM_HOST = IMUX_HOST, ROOM_DEVICE = IMUX_DEVICE, ROOM_SLOTS, ROOM_RESOURCE_COUNT };

/* Room that a group has taken. A zeroed one holds nothing. */
struct room_hold {
    struct list link;
    struct room_group *group;
    enum room_resource resource;
    size_t amount;
    uint64_t number;
};

/* What one request asks for. */
struct room_need {
    struct room_group *group;
    size_t amounts[ROOM_RESOURCE_COUNT];
    bool leaves_room;
    imux_ticket ticket; /* 0 unless it waits */
};

struct room {
    uint32_t window;
    struct ranges *arenas[2];               /* the current connection's, by imux_memory */
    struct list holds[ROOM_RESOURCE_COUNT]; /* oldest first */
    size_t held[ROOM_RESOURCE_COUNT];
    struct list groups, spare_waiters;
    size_t waiter_count;
    uint64_t last_number; /* holds and tickets are numbered together */
    int64_t last_attempt; /* of any request, while some waited */

    char first_model[IMUX_MAX_NAME + 1];
    bool has_several_models;
    bool is_contended; /* one of them has kept a waiter out, so every request must leave room */
};

void room_init(struct room *room);
void room_destroy(struct room *room);

/* Turns to a new connection, of which nothing is held. Waiters keep their places. */
void room_reset(struct room *room, uint32_t window, struct ranges *host, struct ranges *device);

/* Fills in all of `need` but its amounts. Until the group has a hold or a waiter, an unlock may reuse it. */
imux_status room_start_need(struct room *room, const imux_request *request, struct room_need *need,
                            imux_error *error);

/* Whether the rules let it in, and if not what it lacks. Its inputs may still find no gap. */
bool room_admits(const struct room *room, const struct room_need *need, enum room_resource *lacking);

void room_take(struct room *room, struct room_hold *hold, struct room_group *group,
               enum room_resource resource, size_t amount);
void room_give_back(struct room *room, struct room_hold *hold);

/* Whether a gap may open in this arena: groups hold some of it, or earlier requests are in flight. */
bool room_may_come_back(const struct room *room, const struct room_need *need, imux_memory memory);

/* Gives a refused request a ticket, or renews the one that it has. `found_no_gap` if the rules let it in. */
imux_status room_wait(struct room *room, struct room_need *need, enum room_resource lacking,
                      bool found_no_gap, imux_error *error);

/* Returns whether the ticket had a place. */
bool room_leave(struct room *room, imux_ticket ticket);

void room_drop_waiters(struct room *room);
