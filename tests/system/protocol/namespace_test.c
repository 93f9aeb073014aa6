/* Broker and client in containers of their own, made of bare namespaces. */
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "tests/fixtures/support/other_users.h"

enum { CONTAINER = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC };

struct container {
    void (*run)(void);
};

static void run_as_init(void *container)
{
    require(getpid() == 1);
    require(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    require(mount("proc", "/proc", "proc", 0, NULL) == 0 && mount("shm", "/dev/shm", "tmpfs", 0, NULL) == 0);
    ((const struct container *)container)->run();
}

/* It passes SIGTERM on, and ends as its container does. */
static void contain(void *container)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGCHLD);
    require(sigprocmask(SIG_BLOCK, &awaited, NULL) == 0 && unshare(CONTAINER) == 0);
    pid_t init = process_fork(run_as_init, container);
    if (sigwaitinfo(&awaited, NULL) == SIGTERM)
        kill(init, SIGTERM);
    _exit(process_wait(init));
}

static pid_t start_container(void (*run)(void))
{
    return process_fork(contain, &(struct container){run});
}

static void run_broker(void)
{
    require(freopen("broker.log", "w", stderr));
    execl("bin/infermuxd", "infermuxd", "--allow-user", "60001,65534", "--allow-group", "65534",
          "plugins/scripted.so", NULL);
    _exit(127);
}

static void stop(pid_t broker)
{
    require(kill(broker, SIGTERM) == 0);
    process_join(broker);
}

/* Its root holds the socket's folder, under another name, and nothing else. */
static void keep_only_the_sockets_folder(struct person person)
{
    require(mount("root", "root", "tmpfs", 0, NULL) == 0 && mkdir("root/sockets", 0755) == 0);
    require(mount("run", "root/sockets", NULL, MS_BIND, NULL) == 0);
    require(chroot("root") == 0 && chdir("/") == 0 && setenv("INFERMUX_SOCKET", "/sockets/socket", 1) == 0);
    require(become(person) && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
}

static void be_alice(void)
{
    keep_only_the_sockets_folder(PERSON(ALICE));
    be_served();
}

static void be_bob(void)
{
    keep_only_the_sockets_folder(PERSON(BOB));
    assert_refused(NULL, LIST("uid 60002"));
}

static void work_for_ever(void)
{
    keep_only_the_sockets_folder(PERSON(ALICE));
    submit(client_connect(), SCRIPTED(.gate = 1));
    pause();
}

START_TEST(containers_need_to_share_only_the_sockets_folder)
{
    share_the_socket();
    require(mkdir("root", 0755) == 0);
    pid_t broker = start_container(run_broker);
    be_served();
    process_join(start_container(be_alice));
    process_join(start_container(be_bob));
    pid_t worker = start_container(work_for_ever);
    gate_await(1);
    eventually(report_number("clients") == 1);
    ck_assert(report_number("clients.0.uid") == ALICE && report_number("clients.0.pid") == 0);
    process_kill(worker);
    eventually(gate_was_interrupted(1) && report_number("status.clients") == 0);
    stop(broker);
}
END_TEST

/* Only the test's own user and group exist in it. */
static void run_broker_in_user_namespace(void *unused)
{
    char user[32], group[32];
    (void)unused;
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    require(unshare(CLONE_NEWUSER) == 0);
    file_write("/proc/self/setgroups", "deny");
    file_write("/proc/self/uid_map", user);
    file_write("/proc/self/gid_map", group);
    run_broker();
}

static void be_unmapped(void)
{
    assert_refused(NULL, LIST("user namespace does not map"));
}

START_TEST(users_that_the_brokers_namespace_does_not_map_do_not_pass_for_nobody)
{
    share_the_socket();
    pid_t broker = process_fork(run_broker_in_user_namespace, NULL);
    be_served();
    as(PERSON(CAROL), be_unmapped);
    stop(broker);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("namespace", &tests);
    add_test_unless(tests, containers_need_to_share_only_the_sockets_folder, needs_privilege(CONTAINER));
    add_test_unless(tests, users_that_the_brokers_namespace_does_not_map_do_not_pass_for_nobody,
                    needs_privilege(0) ?: needs_privilege(CLONE_NEWUSER));
    return suite;
}
