/* Loads configs in a temporary working directory. */
#pragma once

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/config/config.h"
#include "shared/util/clock.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

static char root[PATH_MAX];
static struct config config;
static bool done;
static imux_error error;

static void write_bytes(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "w");
    ck_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void write_file(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

/* `arguments` ends with NULL. */
static imux_status load_arguments(const char *const *arguments)
{
    char *argv[16] = {"infermuxd"};
    int argc = 1;
    while (*arguments)
        argv[argc++] = (char *)*arguments++;
    config_destroy(&config);
    return config_load(&config, argc, argv, &done, &error);
}

#define load(...) load_arguments((const char *[]){__VA_ARGS__, NULL})

/* The absolute form of a path in the working directory. It lasts until the next call. */
static inline const char *absolute(const char *relative)
{
    static char path[PATH_MAX];
    ck_assert(getcwd(path, sizeof path));
    text_append(path, sizeof path, "/%s", relative);
    return path;
}

static void make_root(void)
{
    const char *temporary = getenv("TMPDIR");
    snprintf(root, sizeof root, "%s/imux-config-XXXXXX",
             temporary && temporary[0] == '/' ? temporary : "/tmp");
    ck_assert(mkdtemp(root));
}

static int remove_path(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    (void)status, (void)kind, (void)position;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_path, 4, FTW_DEPTH | FTW_PHYS);
}

static void enter_fresh_folder(void)
{
    char folder[] = "XXXXXX";
    ck_assert(chdir(root) == 0 && mkdtemp(folder) && chdir(folder) == 0 && mkdir("sub", 0700) == 0);
}

static void destroy_config(void)
{
    config_destroy(&config);
}

static TCase *config_case(Suite *suite, const char *name)
{
    TCase *tests = tcase_create(name);
    tcase_add_unchecked_fixture(tests, make_root, remove_root);
    tcase_add_checked_fixture(tests, enter_fresh_folder, destroy_config);
    tcase_set_timeout(tests, 30);
    suite_add_tcase(suite, tests);
    return tests;
}
