/* Creates and destroys what the core keeps for a client or a class, which takes system calls. Without the
 * lock. */
#pragma once

#include "broker/core/client.h"

/* On success the client owns `socket`. */
imux_status client_create(struct client_class *class, int socket, const struct ucred *credentials,
                          const char *name, struct client **created, imux_error *error);

/* It is slow if the client touched much memory. It does not give the lease back. */
void client_destroy(struct client *client);

/* Gives one class for each of the config's. Call client_classes_destroy whatever it returns. */
imux_status client_classes_create(const struct config *config, const struct device *device,
                                  struct fatal_latch *latch, struct client_class **classes,
                                  imux_error *error);

/* Returns false if it had to leave device memory allocated, because a client may still have it mapped. */
bool client_classes_destroy(const struct config *config, struct client_class *classes);
