/* A test's own infermuxd. It listens at $INFERMUX_SOCKET, in the test's folder, unless told otherwise. */
#pragma once

#include <jansson.h>

#include "client/infermux.h"
#include "tests/support/process.h"

/* From $INFERMUX_TEST_LANE. Its options come first on the command line, so a test's own override them. */
enum lane_setting { SETTING_DEFAULT, SETTING_NNG, SETTING_SPIN };
enum lane_setting lane_setting(void);

/*
 * The process that was started, and the one that serves, which is known once it is Operational. Both are 0
 * while none runs. The fixture stops the one that a test leaves running.
 */
extern pid_t supervisor_pid, broker_pid;

/* Returns at once. */
void broker_launch(const char *const *arguments);

/* These wait until the broker is Operational. */
void broker_start(const char *const *arguments);
void broker_serve(const char *config);

/* Waits until the supervisor has restarted it this often in all, and it is Operational again. */
void broker_await_restarts(int64_t count);

/* Returns the exit status, after checking the log for reports of sanitizers and of the libcuda double. */
int broker_wait(void);

/* Sends SIGTERM, and expects an exit status of 0 and no status page left. */
void broker_stop(void);

/* Kills the supervisor, and waits for the broker to die with it. */
void broker_kill(void);

/* Freezes it until SIGCONT. */
void broker_pause(void);

/* The latest broker's standard output and error, as from file_read. */
const char *broker_log(void);

/* Expects another broker to end by itself with a failure, and to mention each of `words`. */
void assert_start_fails(const char *const *arguments, const char *const *words);
void assert_config_fails(const char *config, const char *const *words);

/* Part of an admin report: "status.pid", "clients.0.class", "models.puppet". Pass it to json_decref. */
json_t *report(const char *path);

/* A number, a boolean as 0 or 1, or the length of an array. */
int64_t report_number(const char *path);

bool report_says(const char *path, const char *text);

/* Checks that the requests so far, made over this many connections, took the lane that the setting claims. */
void assert_lane_taken(int connections);

/* Gives a command in JSON that is written with ' for ". `answer` may be NULL; pass it to json_decref. */
imux_status admin_command(const char *command, json_t **answer, imux_error *error);

/* A load, reload or unload that succeeds. Returns the version. */
int64_t change_model(const char *command);
