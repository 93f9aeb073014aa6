/* The broker's reports, as people read them. */
#pragma once

#include "tools/ctl/output.h"

view view_status, view_models, view_clients, view_client, view_resources;
