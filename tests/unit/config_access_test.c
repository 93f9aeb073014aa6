/* Lists of users and groups, and --check. */
#include <grp.h>

#include "tests/unit/config_fixture.h"

static void assert_ids(struct id_list list, const char *expected)
{
    char text[64] = "";
    for (size_t i = 0; i < list.count; i++)
        text_append(text, sizeof text, "%s%u", i ? ", " : "", list.ids[i]);
    ck_assert_str_eq(text, expected);
}

START_TEST(options_take_names_and_numbers_repeated_or_with_commas)
{
    assert_ok(
        load("--allow-user", "70002,root", "--allow-user=70001", "--allow-group", getgrgid(0)->gr_name, "m"));
    assert_ids(config.classes[0].access.users, "0, 70001, 70002");
    assert_ids(config.classes[0].access.groups, "0");
    ck_assert(config.is_shared && !config.models[0].access.is_given);
}
END_TEST

START_TEST(a_class_has_its_own_lists_or_the_brokers_which_options_override)
{
    write_file("c.yaml", "classes: [{name: a, groups: [9, 8]}, {name: b}, {name: c, users: }]\n"
                         "users: [70001]\n"
                         "groups: ['7']\n");
    assert_ok(load("--allow-user", "70002", "--config", "c.yaml", "m"));
    assert_ids(config.classes[0].access.groups, "8, 9");
    assert_ids(config.classes[1].access.users, "70002");
    assert_ids(config.classes[1].access.groups, "7");
    ck_assert(config.classes[0].access.users.count == 0 && config.classes[2].access.users.count == 0 &&
              config.classes[2].access.groups.count == 0);
}
END_TEST

START_TEST(lists_that_no_class_uses_are_warned_of)
{
    char log[256] = "";
    write_file("c.yaml", _i ? "classes: [{users: [70002]}]" : "classes: [{users: [70002]}, {name: b}]");
    ck_assert(freopen("log", "w+", stderr));
    assert_ok(load("--allow-group=7", "--config", "c.yaml", "m"));
    rewind(stderr);
    bool has_warned = fgets(log, sizeof log, stderr) && strstr(log, "every class has lists of its own");
    ck_assert_int_eq(has_warned, _i);
}
END_TEST

START_TEST(naming_only_the_owner_shares_nothing)
{
    char owner[16];
    snprintf(owner, sizeof owner, "%u", geteuid());
    assert_ok(load("--allow-user", owner, "m"));
    ck_assert(!config.is_shared);
}
END_TEST

static const struct {
    const char *text, *words;
} refusals[] = {
    {"users:\n- root\n- no such user\n", "c.yaml:3: users: unknown user 'no such user'"},
    {"classes:\n- groups: [-1]\n", "c.yaml:2: classes: groups: unknown group '-1'"},
    {"users: [4294967295]\n", "unknown user '4294967295'"},
    {"users: root\n", "c.yaml:1: users: expected a list, got 'root'"},
    {"models:\n- {path: a, updaters: {user: [1]}}\n", "c.yaml:2: models: updaters: unknown key 'user'"},
    {"models:\n- {path: a, users: [70001]}\n", "model 'a' names users or groups, but none may connect"},
    {"handshake_seconds: 0\n", "c.yaml:1: handshake_seconds: expected a whole number from 1"},
};

START_TEST(a_bad_list_is_refused_with_its_line_and_key)
{
    write_file("c.yaml", refusals[_i].text);
    assert_fails(load("--config", "c.yaml", "m"), IMUX_INVALID_ARGUMENT, refusals[_i].words);
}
END_TEST

START_TEST(a_bad_option_is_named)
{
    assert_fails(load("--allow-user", "root,", "m"), IMUX_INVALID_ARGUMENT, "--allow-user: unknown user ''");
    assert_fails(load("--allow-group", "no such", "m"), IMUX_INVALID_ARGUMENT,
                 "--allow-group: unknown group 'no such'");
}
END_TEST

START_TEST(a_list_takes_1024_names_and_no_more)
{
    char names[8 * KIB] = "1";
    for (int i = 2; i <= 1024; i++)
        text_append(names, sizeof names, ",%d", i);
    assert_ok(load("--allow-group", names, "m"));
    ck_assert_uint_eq(config.access.groups.count, 1024);
    assert_fails(load("--allow-group", names, "--allow-group=0", "m"), IMUX_INVALID_ARGUMENT, "at most 1024");
}
END_TEST

static const struct {
    const char *text;
    imux_status status;
    const char *words;
} findings[] = {
    {"models:\n- path: m\n- path: absent\n", IMUX_NOT_FOUND, "c.yaml:3: models: path: cannot read"},
    {"models:\n- {path: sub, plugin: absent.so}\n", IMUX_NOT_FOUND, "c.yaml:2: models: plugin: cannot read"},
    {"models:\n- path: sub\n", IMUX_INVALID_ARGUMENT, "is not a file"},
    {"models:\n- path: empty\n", IMUX_INVALID_ARGUMENT, "is empty"},
    {"models: [{path: m}]\nonnxruntime: sub/absent.so\n", IMUX_NOT_FOUND, "onnxruntime: cannot read"},
    {"models: [{path: m}]\nlibtorch: absent\n", IMUX_NOT_FOUND, "libtorch: cannot read"},
};

START_TEST(only_a_check_looks_at_the_files)
{
    write_file("m", "a model");
    write_file("empty", "");
    write_file("c.yaml", findings[_i].text);
    assert_ok(load("--config", "c.yaml"));
    assert_fails(load("--check", "--socket=s", "--config", "c.yaml"), findings[_i].status,
                 findings[_i].words);
}
END_TEST

START_TEST(a_check_finds_a_socket_that_cannot_be_made)
{
    write_file("m", "a model");
    assert_fails(load("--check", "--socket=sub", "m"), IMUX_ALREADY_EXISTS, "socket: 'sub' exists");
    assert_fails(load("--check", "--socket=a/b/s", "m"), IMUX_NOT_FOUND, "folder in 'a'");
    ck_assert_int_ne(load("--check", "--socket=m/s", "m"), IMUX_OK);
    assert_ok(load("--check", "--socket=sub/new/s", "m"));
}
END_TEST

START_TEST(a_check_finds_a_model_that_may_not_be_read)
{
    write_file("m", "a model");
    ck_assert(chmod("m", 0) == 0 && (geteuid() != 0 || setuid(65534) == 0));
    assert_fails(load("--check", "m"), IMUX_PERMISSION_DENIED, "cannot read");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("config_access");
    TCase *tests = config_case(suite, "access");
    tcase_add_test(tests, options_take_names_and_numbers_repeated_or_with_commas);
    tcase_add_test(tests, a_class_has_its_own_lists_or_the_brokers_which_options_override);
    tcase_add_loop_test(tests, lists_that_no_class_uses_are_warned_of, 0, 2);
    tcase_add_test(tests, naming_only_the_owner_shares_nothing);
    tcase_add_loop_test(tests, a_bad_list_is_refused_with_its_line_and_key, 0, COUNT_OF(refusals));
    tcase_add_test(tests, a_bad_option_is_named);
    tcase_add_test(tests, a_list_takes_1024_names_and_no_more);
    tcase_add_loop_test(tests, only_a_check_looks_at_the_files, 0, COUNT_OF(findings));
    tcase_add_test(tests, a_check_finds_a_model_that_may_not_be_read);
    tcase_add_test(tests, a_check_finds_a_socket_that_cannot_be_made);
    return suite;
}
