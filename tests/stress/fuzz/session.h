/*
 * A real core with real models, and no threads or sockets, that serves two clients: the fuzzed client, which
 * the fuzzer plays, and a bystander, which must be served correctly whatever the fuzzed client does.
 */
#pragma once

#include "tests/fixtures/threadless/broker.h"
#include "tests/stress/fuzz/script.h"

extern struct threadless_broker broker;
extern struct client *fuzzed;

/* The first actions of a fuzzer that uses a session. Its own follow, from SESSION_ACTION_COUNT. */
enum { START_JOB, FINISH_JOB, PASS_TIME, SCRIBBLE, ASK_AS_BYSTANDER, SEND_OVER_NNG, SESSION_ACTION_COUNT };
step_action start_job, finish_job, pass_time, scribble, ask_as_bystander, send_over_nng;
#define SESSION_ACTIONS start_job, finish_job, pass_time, scribble, ask_as_bystander, send_over_nng

void session_load(void);

/* Connects both clients, plays the script, and checks that nothing is left once they have gone. */
void session_play(const uint8_t *data, size_t size, step_action *const *actions, size_t action_count);

/* Gives the step's record the fuzzed client's next number, plus the one that it has, and returns its size. */
size_t session_number(struct wire_reader *step, uint64_t next, char *record);

void session_look_at_rings(void);

/* It has no running job. */
void session_destroy_client(struct client *client);

/* The start of a submission, up to its inputs. */
void session_put_submission(struct wire_writer *writer, uint64_t number, struct wire_submit submit,
                            const char *model);

/* Saves seeds in which each kind of record takes this action. */
void session_save_seeds(uint8_t sending);
