/*
 * What clients do while acquisitions fail. Each scenario checks whatever it gets, gives back what it has
 * taken, and returns the first failure.
 */
#pragma once

#include "tests/fixtures/support/system.h"

typedef imux_status scenario_function(imux_client *client, imux_error *error);

/* For each call that has a timeout. */
extern int scenario_timeout_ms;

/* These need the model `scripted`. */
scenario_function ask_about_models, run_requests, lend_file, fetch_reports, change_models;

/* Kills the broker the first time, and goes on with its successor. */
scenario_function outlive_broker;

/* Wrong on purpose: it keeps an input if its request fails. */
scenario_function leak_on_failure;

scenario_function run_batch;      /* recorder */
scenario_function update_weights; /* weighted */
scenario_function run_onnx;       /* affine and nonzero */

/* These need the model `gpu`. */
scenario_function run_from_host, run_on_device, lend_device;
