/* The soak's processes, and the things that are done to them at random. */
#pragma once

#include "tests/stress/soak/board.h"

/* One in this many seats keeps its first actor, whose memory is watched from start to end. */
enum { VETERAN_SPACING = 5 };

extern pid_t actors[MAX_SEATS];
extern size_t seat_count;

/* Starts the daemon and the actors. */
void troupe_start(size_t seats, uint64_t seed);

/* Deals each kind of event at least once, and goes on until the time is up. In a calm no broker dies. */
void troupe_storm(int64_t time);
void troupe_calm(int64_t time);

/* Returns once every actor is connected and idle, and no other client is left. */
void troupe_halt(void);
void troupe_resume(void);

void troupe_dismiss(void);

void troupe_print_events(void);
