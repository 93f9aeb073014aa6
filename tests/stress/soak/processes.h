/* The soak's processes, and the things that are done to them at random. */
#pragma once

#include "tests/stress/soak/shared_state.h"

/* One in this many slots keeps its first client, whose memory is watched from start to end. */
enum { LONG_LIVED_SPACING = 5 };

extern pid_t client_pids[MAX_SLOTS];
extern size_t client_count;

/* Starts the daemon and the clients. */
void processes_start(size_t slots, uint64_t seed);

/* Causes each kind of event at least once, and goes on until the time is up. In a steady phase no broker
 * dies. */
void processes_run_crash_phase(int64_t time);
void processes_run_steady_phase(int64_t time);

/* Returns once every client is connected and idle, and no other client is left. */
void processes_halt(void);
void processes_resume(void);

void processes_finish(void);

void processes_print_events(void);
