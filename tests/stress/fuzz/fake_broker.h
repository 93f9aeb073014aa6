/*
 * Stands in for the broker, on real sockets in the working directory, and says whatever it is told to. It
 * needs no thread: the linker sends the library's calls of poll here, and it acts whenever the library would
 * wait.
 */
#pragma once

#include "tests/stress/fuzz/script.h"

#define FAKE_BROKER_SOCKET "socket"

enum { FAKE_BROKER_WINDOW = 4 };

enum message_kind { MESSAGE_WELCOME, MESSAGE_REPLY, MESSAGE_UNFRAMED, MESSAGE_ANSWER };

extern const struct wire_welcome honest_welcome;

void fake_broker_listen(void);

/* Uses these bytes, which must last, for the next such message. NULL ends that. */
void fake_broker_plan(enum message_kind message_kind, const struct wire_reader *bytes);

/* These speak to the newest client. */
void fake_broker_complete(uint16_t slot, const struct wire_reader *body);
void fake_broker_send_packet(const struct wire_reader *packet);

void fake_broker_hang_up(void);
