/*
 * What clients do while acquisitions fail. Each deed checks whatever it gets, gives back what it has taken,
 * and returns the first failure.
 */
#pragma once

#include "tests/fixtures/support/system.h"

typedef imux_status deed(imux_client *client, imux_error *error);

/* For each call that has a timeout. */
extern int deed_timeout_ms;

/* These need the model `puppet`. */
deed ask_about_models, run_requests, lend_file, fetch_reports, change_models;

/* Kills the broker the first time, and goes on with its successor. */
deed outlive_broker;

/* Wrong on purpose: it keeps an input if its request fails. */
deed leak_on_failure;

deed run_batch;      /* witness */
deed update_weights; /* weighted */
deed run_onnx;       /* affine and nonzero */

/* These need the model `gpu`. */
deed run_from_host, run_on_device, lend_device;
