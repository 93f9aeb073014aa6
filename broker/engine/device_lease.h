/* The slow side of device arenas. The reclaimer calls these, without the lock. */
#pragma once

#include "broker/engine/engine.h"

/*
 * Gives the client's arena as a VMM descriptor. If it is an IPC arena, which the client could not open, a VMM
 * one takes its place for good.
 */
imux_status device_lease_export_descriptor(struct engine *engine, struct client *client, int *file,
                                           imux_error *error);

/* Zeroes an arena for its next holder. If that fails it stays leased, so that nobody sees its data. */
void device_lease_take_back(struct engine *engine, struct device_arena_pool *pool,
                            struct device_arena *arena);
