/* Processes of other users, and in other namespaces. Making them takes privileges. */
#pragma once

#include <grp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/support/system.h"

/* None of these needs an entry in /etc. */
enum { ALICE = 60001, BOB = 60002, CAROL = 60003, STAFF = 60010, GUESTS = 60011 };

struct person {
    uid_t user;
    gid_t group, further_group;
};

/* A member of no group but one of their own. */
#define PERSON(id) ((struct person){id, id, id})

static inline bool become(struct person person)
{
    return setgroups(2, (gid_t[]){person.group, person.further_group}) == 0 && setgid(person.group) == 0 &&
           setuid(person.user) == 0;
}

struct role {
    struct person person;
    void (*play)(void);
};

static inline void play_role(void *argument)
{
    const struct role *role = argument;
    require(become(role->person));
    role->play();
}

static inline void as(struct person person, void (*play)(void))
{
    process_join(process_fork(play_role, &(struct role){person, play}));
}

/* A relative path passes through none of the test's private parent folders. */
static inline void share_the_socket(void)
{
    require(chmod(".", 0711) == 0 && setenv("INFERMUX_SOCKET", "run/socket", 1) == 0);
}

/* An obstacle, unless a process can enter these namespaces and then change its user. */
static inline const char *needs_privilege(int namespaces)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(!((!namespaces || unshare(namespaces) == 0) &&
                (namespaces & CLONE_NEWUSER || become(PERSON(ALICE)))));
    bool is_able = waitpid(child, &status, 0) == child && status == 0;
    return is_able ? NULL : namespaces ? "it may not make namespaces" : "it may not change its user";
}

static inline void assert_refused(const char *class_name, const char *const *words)
{
    imux_error error;
    assert_fails(
        imux_connect(&(imux_options){.class_name = class_name}, PATIENCE_MS, &(imux_client *){0}, &error),
        IMUX_PERMISSION_DENIED, "");
    assert_mentions(error.message, words);
}

static inline void be_served(void)
{
    imux_client *client = client_connect();
    assert_puppet_answers(client);
    imux_close(client);
}
