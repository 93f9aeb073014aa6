/*
 * A fuzzer's input as a list of steps, each a byte that picks an action and the bytes for it. A separator
 * rather than a length divides them, so that inserting a byte spoils no other step.
 */
#pragma once

#include <stdlib.h>

#include "shared/protocol/wire.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define expect(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A failure's status must exist, and its message be one line of text. */
void expect_clean_error(imux_status status, const imux_error *error);

typedef void step_action(struct wire_reader *step);

/* Each step's bytes are a block of their own, so that reading past them shows. */
void script_play(const uint8_t *data, size_t size, step_action *const *actions, size_t action_count);

/* Starts a step of the next seed, and returns the writer for its bytes. */
struct wire_writer *seed_step(uint8_t action);

/* Writes the steps so far into the folder `corpus`, if there is one, and starts another seed. */
void seed_save(void);

void write_file(const char *path, const void *bytes, size_t size);
