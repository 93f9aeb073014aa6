/* Who may connect, use which class and model, update weights and administer. */
#include "tests/fixtures/support/other_users.h"
#include "tests/fixtures/support/plain_client.h"
#include "tests/fixtures/support/scratch.h"

static mode_t mode_of(const char *path)
{
    struct stat status;
    require(stat(path, &status) == 0);
    return status.st_mode & 0777;
}

static void be_stopped_by_the_mode(void)
{
    assert_refused(NULL, LIST("run/socket", "uid 60001", "--allow-user"));
}

static void be_told_how_to_get_in(void)
{
    assert_refused(NULL, LIST("uid 6000", "is refused", "--allow-user"));
}

START_TEST(by_default_only_the_brokers_own_user_is_served)
{
    share_the_socket();
    broker_start(LIST("plugins/scripted.so"));
    ck_assert(mode_of("run") == 0700 && mode_of("run/socket") == 0600 && mode_of("run/socket.nng") == 0600);
    as(PERSON(ALICE), be_stopped_by_the_mode);
    require(chmod("run", 0755) == 0 && chmod("run/socket", 0666) == 0);
    as(PERSON(ALICE), be_told_how_to_get_in);
    be_served();
}
END_TEST

START_TEST(listed_users_and_the_members_of_listed_groups_are_served)
{
    share_the_socket();
    umask(077);
    broker_start(LIST("--allow-user", "60001,root", "--allow-group", "60010", "plugins/scripted.so"));
    ck_assert(mode_of("run") == 0755 && mode_of("run/socket.lock") == 0600);
    as(PERSON(ALICE), be_served);
    as((struct person){BOB, STAFF, BOB}, be_served);
    as((struct person){BOB, BOB, STAFF}, be_served);
    as((struct person){BOB, ALICE, GUESTS}, be_told_how_to_get_in);
    be_served();
}
END_TEST

START_TEST(a_folder_that_keeps_the_listed_out_is_pointed_out_and_left_alone)
{
    require(mkdir("run", 0700) == 0 && setenv("INFERMUX_SOCKET", "run/socket", 1) == 0);
    broker_start(LIST("--allow-user", "60001", "plugins/scripted.so"));
    assert_mentions(broker_log(), LIST("other users cannot reach the socket", "/run'"));
    ck_assert(mode_of("run") == 0700);
}
END_TEST

/* The classes differ in their windows, which is how a client can tell them apart. */
static void assert_window(const char *class_name, int window)
{
    imux_client *client = client_connect_as(class_name);
    for (int i = 0; i < window; i++)
        submit(client, SCRIPTED(0));
    ck_assert_int_eq(imux_submit(client, SCRIPTED(0), NULL, NULL), IMUX_WOULD_BLOCK);
    imux_close(client);
}

static void get_the_first_class_alone(void)
{
    assert_window(NULL, 1);
    assert_refused("rest", LIST("uid 60001", "class 'rest'"));
    assert_refused("private", LIST("class 'private'"));
}

static void get_the_staffs_class(void)
{
    assert_window(NULL, 2);
    assert_window("rest", 3);
    assert_refused("first", LIST("uid 60002", "class 'first'"));
}

static void get_the_class_without_lists(void)
{
    assert_window(NULL, 3);
}

START_TEST(a_client_gets_the_first_class_that_admits_it)
{
    share_the_socket();
    broker_serve("users: [60002]\n"
                 "models: [{path: plugins/scripted.so}]\n"
                 "classes:\n"
                 "  - {name: private, window: 4, users: []}\n"
                 "  - {name: first, window: 1, users: [60001]}\n"
                 "  - {name: staff, window: 2, groups: [60010]}\n"
                 "  - {name: rest, window: 3}\n");
    as(PERSON(ALICE), get_the_first_class_alone);
    as((struct person){BOB, BOB, STAFF}, get_the_staffs_class);
    as(PERSON(BOB), get_the_class_without_lists);
    as(PERSON(CAROL), be_told_how_to_get_in);
    assert_window(NULL, 4);
    assert_window("staff", 2);
}
END_TEST

#define SECRET (&REQUEST("secret", INPUTS(DIRECTIVES(.value = 7))))

static size_t count_models(imux_client *client)
{
    imux_error error;
    const char **names;
    size_t count = 0;
    assert_ok(imux_models(client, WAIT_LIMIT_MS, &names, &error));
    while (names[count])
        count++;
    imux_free(names);
    return count;
}

static void use_the_secret(void)
{
    imux_client *client = client_connect();
    ck_assert_uint_eq(count_models(client), 2);
    expect_value(infer(client, SECRET), 7);
    imux_close(client);
}

static void be_kept_from_the_secret(void)
{
    imux_error error;
    imux_client *client = client_connect();
    ck_assert_uint_eq(count_models(client), 1);
    assert_infer_fails(client, SECRET, IMUX_PERMISSION_DENIED, LIST("uid 6000", "model 'secret'"));
    assert_fails(imux_describe(client, "secret", WAIT_LIMIT_MS, &(imux_signature *){0}, &error),
                 IMUX_PERMISSION_DENIED, "model 'secret'");
    assert_fails(imux_inspect(client, "secret", WAIT_LIMIT_MS, &(imux_model_info){0}, &error),
                 IMUX_PERMISSION_DENIED, "model 'secret'");
    assert_fails(imux_describe(client, "typo", WAIT_LIMIT_MS, &(imux_signature *){0}, &error), IMUX_NOT_FOUND,
                 "'typo'");
    ck_assert_ptr_null(strstr(error.message, "secret"));
    assert_scripted_answers(client);
    imux_close(client);
}

START_TEST(a_model_with_lists_serves_only_those_on_them)
{
    share_the_socket();
    broker_serve("users: [60001, 60002]\n"
                 "models:\n"
                 "  - {path: plugins/scripted.so}\n"
                 "  - {name: secret, path: plugins/scripted.so, users: [60001], groups: [60010]}\n");
    as(PERSON(ALICE), use_the_secret);
    as((struct person){BOB, BOB, STAFF}, use_the_secret);
    as(PERSON(BOB), be_kept_from_the_secret);
    as((struct person){CAROL, STAFF, STAFF}, be_told_how_to_get_in);
    use_the_secret();
}
END_TEST

static void command(const char *text)
{
    imux_error error;
    char *json;
    assert_ok(imux_admin(NULL, text, WAIT_LIMIT_MS, &json, &error));
    imux_free(json);
}

START_TEST(a_live_load_brings_its_lists_and_a_reload_keeps_or_replaces_them)
{
    char load[PATH_MAX + 128];
    share_the_socket();
    broker_start(LIST("--allow-user", "60001,60002", "plugins/scripted.so"));
    snprintf(
        load, sizeof load,
        "{\"command\": \"load\", \"model\": {\"name\": \"secret\", \"path\": \"%s\", \"users\": [60001]}}",
        build_path("tests/plugins/scripted.so"));
    command(load);
    command("{\"command\": \"reload\", \"model\": {\"name\": \"secret\"}}");
    as(PERSON(ALICE), use_the_secret);
    as(PERSON(BOB), be_kept_from_the_secret);
    command("{\"command\": \"reload\", \"model\": {\"name\": \"secret\", \"users\": [60002]}}");
    as(PERSON(ALICE), be_kept_from_the_secret);
    as(PERSON(BOB), use_the_secret);
}
END_TEST

START_TEST(the_listed_are_served_again_after_a_restart)
{
    share_the_socket();
    broker_start(LIST("--allow-user", "60001", "plugins/scripted.so"));
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    as(PERSON(ALICE), be_served);
    as(PERSON(BOB), be_told_how_to_get_in);
}
END_TEST

static imux_status update(imux_error *error)
{
    imux_client *client = client_connect();
    imux_tensor weight = TENSOR("w0", IMUX_INT64, ((int64_t[]){1, 1}), 2);
    imux_status status = imux_update_weights(client, "weighted", &weight, 1, WAIT_LIMIT_MS, NULL, error);
    imux_close(client);
    return status;
}

static void update_weights(void)
{
    imux_error error;
    assert_ok(update(&error));
}

static void fail_to_update_weights(void)
{
    imux_error error;
    assert_fails(update(&error), IMUX_PERMISSION_DENIED, "updaters of model 'weighted'");
}

START_TEST(only_the_owner_and_a_models_updaters_change_its_weights)
{
    share_the_socket();
    broker_serve(
        "{users: [60001, 60002], models: [{path: plugins/weighted.so, updaters: {users: [60001]}}]}");
    as(PERSON(BOB), fail_to_update_weights);
    ck_assert_int_eq(report_number("models.weighted.weights_version"), 0);
    as(PERSON(ALICE), update_weights);
    update_weights();
    ck_assert_int_eq(report_number("models.weighted.weights_version"), 2);
    ck_assert(mode_of("run/socket.weighted.weights") == 0600);
}
END_TEST

static void ask_for_a_report_as_a_client(void)
{
    struct raw_client client = raw_connect();
    struct {
        struct wire_header header;
        char command[8];
    } call = {{.type = WIRE_ADMIN}, "clients"};
    nng_msg *reply;
    imux_error error;
    send_bytes(client.lane, &call, sizeof call);
    require(nng_recvmsg(client.lane, &reply, 0) == 0);
    assert_fails(
        wire_get_outcome(&(struct wire_reader){nng_msg_body(reply), nng_msg_len(reply), false}, &error),
        IMUX_PERMISSION_DENIED, "admin commands");
}

static void fail_to_administer(void)
{
    imux_error error;
    for (const char *const *text = LIST("status", "clients", "{\"command\": \"drain\"}"); *text; text++)
        assert_fails(imux_admin(NULL, *text, WAIT_LIMIT_MS, &(char *){0}, &error), IMUX_PERMISSION_DENIED,
                     "broker's own user");
    ask_for_a_report_as_a_client();
}

START_TEST(admin_commands_and_reports_are_for_the_owner_alone)
{
    share_the_socket();
    broker_start(LIST("--allow-user", "60001", "plugins/scripted.so"));
    as(PERSON(ALICE), fail_to_administer);
    ck_assert(report_says("status.state", "Operational"));
}
END_TEST

static uint64_t owners_token;

static void try_the_nng_socket(void)
{
    ck_assert(hangs_up(plain_dial()));
}

static void try_anothers_token(void)
{
    struct wire_welcome welcome;
    plain_welcome(&welcome);
    int lane = plain_pipe();
    plain_send_bind(lane, owners_token);
    ck_assert(hangs_up(lane));
}

START_TEST(the_nng_socket_takes_no_stranger_and_no_token_of_another_process)
{
    struct wire_welcome welcome;
    share_the_socket();
    broker_start(LIST("--allow-user", "60001", "plugins/scripted.so"));
    int control = plain_welcome(&welcome);
    owners_token = welcome.token;
    as(PERSON(BOB), try_the_nng_socket);
    as(PERSON(ALICE), try_anothers_token);
    int lane = plain_pipe();
    plain_bind(lane, welcome.token);
    close(lane);
    close(control);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("access", &tests);
    const char *skip_reason = needs_privilege(0);
    add_test_unless(tests, by_default_only_the_brokers_own_user_is_served, skip_reason);
    add_test_unless(tests, listed_users_and_the_members_of_listed_groups_are_served, skip_reason);
    tcase_add_test(tests, a_folder_that_keeps_the_listed_out_is_pointed_out_and_left_alone);
    add_test_unless(tests, a_client_gets_the_first_class_that_admits_it, skip_reason);
    add_test_unless(tests, a_model_with_lists_serves_only_those_on_them, skip_reason);
    add_test_unless(tests, a_live_load_brings_its_lists_and_a_reload_keeps_or_replaces_them, skip_reason);
    add_test_unless(tests, the_listed_are_served_again_after_a_restart, skip_reason);
    add_test_unless(tests, only_the_owner_and_a_models_updaters_change_its_weights, skip_reason);
    add_test_unless(tests, admin_commands_and_reports_are_for_the_owner_alone, skip_reason);
    add_test_unless(tests, the_nng_socket_takes_no_stranger_and_no_token_of_another_process, skip_reason);
    return suite;
}
