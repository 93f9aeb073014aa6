/*
 * Plays the broker, on real sockets in the working directory, and says whatever it is told to. It needs no
 * thread: the linker sends the library's calls of poll here, and it acts whenever the library would wait.
 */
#pragma once

#include "tests/stress/fuzz/script.h"

#define IMPOSTOR_SOCKET "socket"

enum { IMPOSTOR_WINDOW = 4 };

enum utterance { SAY_WELCOME, SAY_REPLY, SAY_UNFRAMED, SAY_ANSWER };

extern const struct wire_welcome honest_welcome;

void impostor_listen(void);

/* Uses these bytes, which must last, for the next such message. NULL ends that. */
void impostor_plan(enum utterance utterance, const struct wire_reader *bytes);

/* These speak to the newest client. */
void impostor_complete(uint16_t slot, const struct wire_reader *body);
void impostor_send_packet(const struct wire_reader *packet);

void impostor_hang_up(void);
