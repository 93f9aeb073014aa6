/* Keeps the cache within its bound, by removing the entries that have not been opened for the longest. */
#pragma once

#include <stddef.h>

#define CACHE_FOLDER "models"

/* The start of the name of a folder that is not an entry yet, or no longer. */
#define CACHE_DRAFT "draft-"

/* Call it after adding an entry of this size. */
void cache_trim_if_due(size_t added);

/* Renames the entry first, so that nobody finds half of it. */
void cache_remove(const char *folder);
