/* The slow side of device arenas. For the janitor, without the lock. */
#pragma once

#include "broker/engine/engine.h"

/*
 * Gives the client's arena as a VMM descriptor. If it is an IPC arena, which the client could not open, a VMM
 * one takes its place for good.
 */
imux_status leasing_export_descriptor(struct engine *engine, struct client *client, int *file,
                                      imux_error *error);

/* Zeroes an arena for its next holder. One that cannot be zeroed stays leased, so that nobody sees its data.
 */
void leasing_take_back(struct engine *engine, struct client_class *class, struct device_arena *arena);
