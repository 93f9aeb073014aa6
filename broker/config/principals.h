/* Lists of users and groups, given by name or by number. Names are looked up once, as they are read. */
#pragma once

#include "broker/config/setting.h"

enum { MAX_LISTED_IDS = 1024 };

/* The target of each is a struct access_list, of which it replaces that list. */
node_reader principals_read_users, principals_read_groups;

/* These add to `list`. Commas separate the names in `text`. */
imux_status principals_allow_users(struct config *config, const char *text, struct id_list *list,
                                   imux_error *error);
imux_status principals_allow_groups(struct config *config, const char *text, struct id_list *list,
                                    imux_error *error);
