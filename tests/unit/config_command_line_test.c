/* The arguments of infermuxd, and the defaults. */
#include <sched.h>

#include "shared/util/cgroups.h"
#include "tests/unit/config_fixture.h"

START_TEST(one_model_is_enough_and_all_else_has_a_default)
{
    assert_ok(load("digits.onnx"));
    ck_assert(!done && !config.socket);
    ck_assert(config.device == DEVICE_AUTO && config.device_ordinal == 0 && config.lane == LANE_AUTO);
    ck_assert(config.spin == 100 * MICROSECOND && config.drain_time == 30 * SECOND);
    ck_assert(config.model_count == 1 && config.class_count == 1);
    const struct model_config *model = config.models;
    ck_assert(model->device == DEVICE_AUTO && model->instances == config_workers_for(&config, 1));
    ck_assert(model->host_staging == GIB && model->device_staging == 64 * MIB);
    ck_assert(model->option_count == 0 && model->warm_up_count == 0);
    const struct class_config *class = config.classes;
    ck_assert_str_eq(class->name, "default");
    ck_assert(class->clients == 128 && class->window == 128);
    ck_assert(class->host_arena.input == 512 * MIB && class->host_arena.output == 512 * MIB);
    ck_assert(class->device_arena_count == 16 && !class->device_arena.input && !class->device_arena.output);
}
END_TEST

START_TEST(workers_follow_the_affinity_mask_from_two_to_sixteen)
{
    cpu_set_t all, one = {0};
    ck_assert_int_eq(sched_getaffinity(0, sizeof all, &all), 0);
    assert_ok(load("m.onnx"));
    ck_assert_int_eq(
        config_workers_for(&config, 1),
        MAX(2, MIN(MIN(CPU_COUNT(&all), (int)MIN(cgroup_cpu_quota(OWN_CGROUPS), INT32_MAX)), 16)));
    int cpu = sched_getcpu();
    CPU_SET(cpu, &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    assert_ok(load("m.onnx"));
    ck_assert_int_eq(config_workers_for(&config, 1), 2);
    assert_ok(load("a.onnx", "b.onnx"));
    ck_assert(config_workers_for(&config, config.model_count) == 3 && config.models[0].instances == 2);
    sched_setaffinity(0, sizeof all, &all);
}
END_TEST

START_TEST(options_come_before_or_after_models_and_the_last_wins)
{
    assert_ok(load("--socket", "run/s", "--workers=9", "a.onnx", "--device", "CUDA:3", "--lane=nng", "b.onnx",
                   "--spin", "0", "--workers", "5"));
    ck_assert_str_eq(config.socket, "run/s");
    ck_assert(config.device == DEVICE_CUDA && config.device_ordinal == 3 && config.lane == LANE_NNG);
    ck_assert(config.spin == 0 && config.workers == 5 && config.model_count == 2);
    ck_assert(config.models[0].device == DEVICE_CUDA && config.models[0].instances == 5);
}
END_TEST

static const struct {
    const char *argument, *existing_file;
    const char *name, *path;
    bool is_plugin;
} models[] = {
    {"digits.onnx", NULL, "digits", "digits.onnx", false},
    {"./sub/v1.2.onnx", NULL, "v1.2", "sub/v1.2.onnx", false},
    {".//m.onnx", NULL, "m", "m.onnx", false},
    {"sub.d/model", NULL, "model", "sub.d/model", false},
    {".hidden", NULL, ".hidden", ".hidden", false},
    {"sub/dense.so", NULL, "dense", "sub/dense.so", true},
    {"chiffres é=sub/m.onnx", NULL, "chiffres é", "sub/m.onnx", false},
    {"a=dense.so", NULL, "a", "dense.so", true},
    {"a=lr=1.onnx", NULL, "a", "lr=1.onnx", false},
    {"lr=1.onnx", "lr=1.onnx", "lr=1", "lr=1.onnx", false},
    {"./lr=1.onnx", "1.onnx", "lr=1", "lr=1.onnx", false},
    {"sub/lr=0.1/m.onnx", NULL, "m", "sub/lr=0.1/m.onnx", false},
    {"org/bert=m.onnx", "m.onnx", "org/bert", "m.onnx", false},
};

START_TEST(a_model_argument_gives_a_name_and_an_absolute_path)
{
    if (models[_i].existing_file)
        write_file(models[_i].existing_file, "");
    assert_ok(load(models[_i].argument));
    ck_assert_str_eq(config.models[0].name, models[_i].name);
    ck_assert_str_eq(config.models[0].path, absolute(models[_i].path));
    ck_assert_pstr_eq(config.models[0].plugin, models[_i].is_plugin ? config.models[0].path : NULL);
}
END_TEST

START_TEST(an_absolute_path_is_kept_whole)
{
    write_file("m.onnx", "");
    assert_ok(load("/models/lr=m.onnx"));
    ck_assert_str_eq(config.models[0].path, "/models/lr=m.onnx");
}
END_TEST

START_TEST(an_argument_that_names_two_files_is_refused)
{
    write_file("a=m.onnx", "");
    write_file("m.onnx", "");
    assert_fails(load("a=m.onnx"), IMUX_INVALID_ARGUMENT, "'./'");
    assert_ok(load("a=./m.onnx", "./a=m.onnx"));
    ck_assert_str_eq(config.models[0].name, "a");
    ck_assert_str_eq(config.models[1].name, "a=m");
}
END_TEST

START_TEST(a_name_may_reach_the_limit_but_not_pass_it)
{
    char argument[IMUX_MAX_NAME + 1 + sizeof "=m.onnx"] = "";
    memset(argument, 'n', IMUX_MAX_NAME + 1);
    text_append(argument, sizeof argument, "=m.onnx");
    assert_fails(load(argument), IMUX_INVALID_ARGUMENT, "expected a name of 1 to 255 bytes");
    assert_ok(load(argument + 1));
}
END_TEST

static const struct {
    const char *arguments[5];
    const char *words;
} refusals[] = {
    {{NULL}, "no models"},
    {{"--lane", "nng"}, "no models"},
    {{"--sockets=s", "m"}, "unknown option '--sockets=s'"},
    {{"m", "-xy"}, "unknown option '-x'"},
    {{"--version=2"}, "unknown option '--version=2'"},
    {{"m", "--spin"}, "--spin needs a value"},
    {{"m", "--spin", "-1"}, "--spin: expected a whole number from 0 to 86400000000, got '-1'"},
    {{"m", "--spin", "100us"}, "got '100us'"},
    {{"m", "--workers", "0"}, "--workers: expected a whole number from 1 to 256, got '0'"},
    {{"m", "--workers", "18446744073709551617"}, "from 1 to 256"},
    {{"m", "--device", "gpu"}, "--device: expected auto, cpu, cuda or cuda:N, got 'gpu'"},
    {{"m", "--device", "cuda:"}, "cuda:N"},
    {{"m", "--device", "cuda:0,1"}, "cuda:N"},
    {{"m", "--device", "cuda:4294967296"}, "cuda:N"},
    {{"m", "--lane", "ring"}, "--lane: expected auto or nng, got 'ring'"},
    {{"m", "--socket="}, "--socket: expected a path"},
    {{"--config="}, "--config: expected one file"},
    {{"--config", "a", "--config", "b"}, "--config: expected one file"},
    {{"broker.yaml"}, "'broker.yaml': expected a model; a config file goes after --config"},
    {{""}, "expected a path"},
    {{"name="}, "'name=': expected a path"},
    {{"=m.onnx"}, "expected a name"},
    {{"a\033[2J=m.onnx"}, "got 'a\\x1b[2J'"},
    {{"absent/"}, "cannot name the model after its file"},
    {{"sub/"}, "the folder has no NAME.onnx"},
    {{"name=sub/"}, "a folder takes no name"},
    {{"\xff.onnx"}, "cannot name the model after its file"},
    {{"m.onnx", "sub/m.so"}, "'sub/m.so': two models are named 'm'"},
};

START_TEST(a_bad_argument_is_named_with_what_was_expected)
{
    assert_fails(load_arguments(refusals[_i].arguments), IMUX_INVALID_ARGUMENT, refusals[_i].words);
    ck_assert(!done);
}
END_TEST

static const char *output_of(const char *option)
{
    static char output[4096];
    int saved = dup(STDOUT_FILENO);
    FILE *file = fopen("output", "w+");
    ck_assert(file && fflush(stdout) == 0 && dup2(fileno(file), STDOUT_FILENO) >= 0);
    imux_status status = load("--config", "missing.yaml", option, "--unknown");
    dup2(saved, STDOUT_FILENO);
    close(saved);
    ck_assert(status == IMUX_OK && done);
    rewind(file);
    output[fread(output, 1, sizeof output - 1, file)] = '\0';
    fclose(file);
    return output;
}

START_TEST(help_and_version_answer_and_read_no_further)
{
    ck_assert_str_eq(output_of("--version"), "infermuxd " IMUX_VERSION "\n");
    ck_assert(strstr(output_of("--help"), "Usage: infermuxd"));
    ck_assert(strstr(output_of("-h"), "--spin MICROSECONDS"));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("config_command_line");
    TCase *tests = config_case(suite, "command line");
    tcase_add_test(tests, one_model_is_enough_and_all_else_has_a_default);
    tcase_add_test(tests, workers_follow_the_affinity_mask_from_two_to_sixteen);
    tcase_add_test(tests, options_come_before_or_after_models_and_the_last_wins);
    tcase_add_loop_test(tests, a_model_argument_gives_a_name_and_an_absolute_path, 0, COUNT_OF(models));
    tcase_add_test(tests, an_absolute_path_is_kept_whole);
    tcase_add_test(tests, an_argument_that_names_two_files_is_refused);
    tcase_add_test(tests, a_name_may_reach_the_limit_but_not_pass_it);
    tcase_add_loop_test(tests, a_bad_argument_is_named_with_what_was_expected, 0, COUNT_OF(refusals));
    tcase_add_test(tests, help_and_version_answer_and_read_no_further);
    return suite;
}
