/*
 * The gateway's one client of the broker. Calls that wait for an answer are made by jobs, one at a time, and
 * those also connect. The loop uses the client only while the last such call got through.
 */
#pragma once

#include "client/infermux.h"

typedef imux_status upstream_call(imux_client *client, void *context, imux_error *error);

/* In a job. Gives up on a silent broker after a few seconds, and repeats a call that gives IMUX_WOULD_BLOCK.
 * The client's calls take a timeout of 0. */
imux_status upstream_ask(upstream_call *call, void *context, imux_error *error);

/* In a job: whether the broker answers, and takes requests. */
imux_status upstream_probe(imux_error *error);

bool upstream_is_up(void);
imux_status upstream_check(imux_error *error);
bool upstream_is_evicted(void);

/* NULL and -1 until it has first connected. */
imux_client *upstream_client(void);
int upstream_descriptor(void);

/* Takes note of what a call of the loop's returned. */
void upstream_note(imux_status status, const imux_error *error);

/* When the broker last answered a call. */
int64_t upstream_last_reply(void);

/* In the loop: starts a probe, unless one is under way. */
void upstream_start_probe(void);

void upstream_close(void);
