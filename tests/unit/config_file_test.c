/* The config file. */
#include <math.h>

#include "tests/unit/config_fixture.h"

static imux_status load_text(const char *text)
{
    write_file("c.yaml", text);
    return load("--config", "c.yaml");
}

static const char every_setting[] = "models:\n"
                                    "  - name: digits\n"
                                    "    path: d.onnx\n"
                                    "    plugin: /opt/dense.so\n"
                                    "    device: cpu\n"
                                    "    instances: 3\n"
                                    "    host_staging: 2GiB\n"
                                    "    device_staging: 8MiB\n"
                                    "    options: {threads: 01, mode: '', word: 'null'}\n"
                                    "    warm_up: {x: [2, 64], scalar: []}\n"
                                    "  - plugin: ../echo.so\n"
                                    "classes:\n"
                                    "  - name: cameras\n"
                                    "    clients: 4096\n"
                                    "    window: 7\n"
                                    "    host_arena: {input: 4KiB, output: 1TiB}\n"
                                    "    device_arena: {count: 2, input: 3MiB, output: 5MiB}\n"
                                    "  - host_arena: {output: 1MiB}\n"
                                    "    device_arena: {count: 0}\n"
                                    "socket: run/socket\n"
                                    "device: cuda:1\n"
                                    "lane: nng\n"
                                    "spin_us: 86400000000\n"
                                    "workers: 6\n"
                                    "drain_seconds: 0\n";

static void assert_first_model(const struct model_config *model)
{
    ck_assert_str_eq(model->name, "digits");
    ck_assert_str_eq(model->path, absolute("sub/d.onnx"));
    ck_assert_str_eq(model->plugin, "/opt/dense.so");
    ck_assert(model->device == DEVICE_CPU && model->instances == 3);
    ck_assert(model->host_staging == 2 * GIB && model->device_staging == 8 * MIB);
    ck_assert(model->option_count == 3 && model->warm_up_count == 2);
    ck_assert_str_eq(model->options[0].key, "threads");
    ck_assert_str_eq(model->options[0].value, "01");
    ck_assert_str_eq(model->options[1].value, "");
    ck_assert_str_eq(model->options[2].value, "null");
    const struct warm_up_input *inputs = model->warm_up;
    ck_assert_str_eq(inputs[1].name, "scalar");
    ck_assert(inputs[0].shape.rank == 2 && inputs[0].shape.lengths[0] == 2 &&
              inputs[0].shape.lengths[1] == 64 && inputs[1].shape.rank == 0);
}

static void assert_second_model(const struct model_config *model)
{
    ck_assert_str_eq(model->name, "echo");
    ck_assert_str_eq(model->path, absolute("sub/../echo.so"));
    ck_assert_str_eq(model->plugin, model->path);
    ck_assert(model->device == DEVICE_CUDA && model->instances == 6);
}

static void assert_classes(const struct class_config *first, const struct class_config *second)
{
    ck_assert_str_eq(first->name, "cameras");
    ck_assert(first->clients == 4096 && first->window == 7 && first->device_arena_count == 2);
    ck_assert(first->host_arena.input == 4 * KIB && first->host_arena.output == 1024 * GIB);
    ck_assert(first->device_arena.input == 3 * MIB && first->device_arena.output == 5 * MIB);
    ck_assert_str_eq(second->name, "default");
    ck_assert(second->clients == 128 && second->device_arena_count == 0);
    ck_assert(second->host_arena.input == 512 * MIB && second->host_arena.output == MIB);
}

/* The first is the plain form. */
static const struct {
    const char *start, *line_end, *end;
} forms[] = {
    {"", "\n", ""},         {"\xef\xbb\xbf", "\n", ""}, {"", "\r\n", ""},
    {"", " \t \n", "\n\n"}, {"", " # note\n\n", ""},    {"%YAML 1.2\n---\n", "\n", "...\n"},
};

START_TEST(every_setting_is_read_however_the_file_was_saved)
{
    char text[2 * sizeof every_setting] = "";
    text_append(text, sizeof text, "%s", forms[_i].start);
    for (const char *line = every_setting; *line; line = strchr(line, '\n') + 1)
        text_append(text, sizeof text, "%.*s%s", (int)strcspn(line, "\n"), line, forms[_i].line_end);
    text_append(text, sizeof text, "%s", forms[_i].end);
    write_file("sub/c.yaml", text);
    assert_ok(load("--config", "sub/c.yaml"));
    ck_assert_str_eq(config.socket, "sub/run/socket");
    ck_assert(config.device == DEVICE_CUDA && config.device_ordinal == 1 && config.lane == LANE_NNG);
    ck_assert(config.spin == 86400 * SECOND && config.workers == 6 && config.drain_time == 0);
    ck_assert(config.model_count == 2 && config.class_count == 2);
    assert_first_model(&config.models[0]);
    assert_second_model(&config.models[1]);
    assert_classes(&config.classes[0], &config.classes[1]);
}
END_TEST

START_TEST(the_command_line_overrides_settings_and_adds_models)
{
    write_file("sub/c.yaml", every_setting);
    assert_ok(load("--workers=2", "--config", "sub/c.yaml", "--socket=s", "--device=auto", "extra.onnx"));
    ck_assert_str_eq(config.socket, "s");
    ck_assert(config.device == DEVICE_AUTO && config.device_ordinal == 0 && config.lane == LANE_NNG);
    ck_assert(config.models[0].instances == 3 && config.models[1].instances == 2);
    ck_assert(config.models[1].device == DEVICE_AUTO && config.model_count == 3);
    ck_assert_str_eq(config.models[2].path, absolute("extra.onnx"));
    assert_fails(load("--config", "sub/c.yaml", "echo.onnx"), IMUX_INVALID_ARGUMENT, "two models are named");
}
END_TEST

START_TEST(a_model_cannot_have_a_gpu_that_the_broker_does_not)
{
    assert_fails(load_text("device: CPU\nmodels:\n- path: a\n- path: b\n  device: Cuda\n"),
                 IMUX_INVALID_ARGUMENT,
                 "c.yaml:4: models: model 'b' asks for device cuda, but the broker's device is cpu");
    assert_ok(load("--config", "c.yaml", "--device", "auto"));
    ck_assert_int_eq(config.models[1].device, DEVICE_CUDA);
    assert_ok(load_text("device: cpu\nmodels: [{path: a, device: auto}]"));
    ck_assert_int_eq(config.models[0].device, DEVICE_CPU);
}
END_TEST

static const char *const empty_files[] = {"", "# nothing\n", "---\n", "{}", "models:\nclasses:\n"};

START_TEST(a_file_without_models_needs_one_on_the_command_line)
{
    assert_fails(load_text(empty_files[_i]), IMUX_INVALID_ARGUMENT, "c.yaml: no models");
    assert_ok(load("--config", "c.yaml", "m.onnx"));
    ck_assert(config.model_count == 1 && config.class_count == 1);
}
END_TEST

START_TEST(scheduling_settings_are_read_and_have_defaults)
{
    assert_ok(load_text("max_batch: 16\n"
                        "models:\n"
                        "- path: a\n"
                        "  max_batch: 4\n"
                        "  pad: {x: {dimension: 2, value: -inf}, mask: {dimension: 1}}\n"
                        "  probe:\n"
                        "    x: {shape: [1, 3], max_shape: [1, 9], range: [-0.5, 2]}\n"
                        "    id: {values: [7]}\n"
                        "- path: b\n"
                        "classes: [{name: c, weight: 1000, priority: 7, lent_bytes: 1MiB}, {name: d}]"));
    const struct pad_input *pad = config.models[0].pad;
    ck_assert(config.models[0].pad_count == 2 && pad[0].dimension == 2 && pad[0].value == -INFINITY);
    ck_assert(strcmp(pad[1].name, "mask") == 0 && pad[1].value == 0);
    const struct probe_input *probe = config.models[0].probe;
    ck_assert(probe[0].shape.lengths[1] == 3 && probe[0].max_shape.lengths[1] == 9);
    ck_assert(probe[0].range.items[0] == -0.5 && probe[0].range.items[1] == 2 && probe[0].values.count == 0);
    ck_assert(!probe[1].shape.is_given && probe[1].values.count == 1 && probe[1].values.items[0] == 7);
    const struct class_config *classes = config.classes;
    ck_assert(classes[0].weight == 1000 && classes[0].priority == 7 && classes[0].lent_bytes == MIB);
    ck_assert(classes[1].weight == 1 && classes[1].priority == 0 && classes[1].lent_bytes == 64 * GIB);
    ck_assert(config.models[0].max_batch == 4 && config.models[1].max_batch == 16);
    assert_ok(load("--max-batch", "32", "--config", "c.yaml", "c"));
    ck_assert(config.models[0].max_batch == 4 && config.models[1].max_batch == 32);
    ck_assert_uint_eq(config.models[2].max_batch, 32);
}
END_TEST

START_TEST(aliases_repeat_a_value)
{
    assert_ok(load_text("models: [{path: a, options: &same {threads: 2}}, {path: b, options: *same}]"));
    ck_assert_str_eq(config.models[1].options[0].value, "2");
}
END_TEST

static const struct {
    const char *text;
    size_t bytes;
} sizes[] = {
    {"4096", 4096},       {"5000 B", 5000}, {"04KiB", 4 * KIB}, {"3 mib", 3 * MIB},  {"'2GIB'", 2 * GIB},
    {"1 TiB", GIB << 10}, {"5kB", 5000},    {"7 MB", 7000000},  {"3gb", 3000000000}, {"1TB", 1000000000000},
};

START_TEST(a_size_is_bytes_or_has_a_unit)
{
    char text[64] = "";
    text_append(text, sizeof text, "models: [{path: m, host_staging: %s}]", sizes[_i].text);
    assert_ok(load_text(text));
    ck_assert_uint_eq(config.models[0].host_staging, sizes[_i].bytes);
}
END_TEST

#define MODEL "models:\n- path: m\n  "
#define CLASS "classes:\n- name: c\n  "

static const struct {
    const char *text, *words;
} refusals[] = {
    {"workers:\u00a02\nlane: nng\n", "c.yaml:1: invalid YAML: found a no-break space"},
    {"lane: nng\nwokers: 2",
     "c.yaml:2: unknown key 'wokers'; expected one of socket, device, lane, spin_us, "
     "workers, threads, memory_budget, idle_seconds, max_batch, drain_seconds, hang_seconds, "
     "onnxruntime, libtorch, device_export, pinned_bytes, users, groups, handshake_seconds, models, classes"},
    {MODEL "Name: x", "c.yaml:3: models: unknown key 'Name'; expected one of name, path, plugin, python,"},
    {CLASS "host_arena: {count: 1}",
     "c.yaml:3: classes: host_arena: unknown key 'count'; expected one of input"},
    {"lane: nng\n\n'lane': nng", "c.yaml:3: duplicate key 'lane', first given on line 1"},
    {MODEL "options: {a: 1, a: 2}", "c.yaml:3: models: options: duplicate key 'a'"},
    {"[lane]: nng", "c.yaml:1: expected a single value, got a list"},
    {"- m.onnx", "c.yaml:1: expected a mapping of keys to values, got a list"},
    {"models: m.onnx", "c.yaml:1: models: expected a list, got 'm.onnx'"},
    {"models:\n  path: m", "c.yaml:2: models: expected a list, got a mapping"},
    {"models:\n- m.onnx", "c.yaml:2: models: expected a mapping of keys to values, got 'm.onnx'"},
    {"workers:\nlane: nng", "c.yaml:1: workers: expected a value, got nothing"},
    {"socket: ~", "socket: expected a value"},
    {"socket: null", "socket: expected a value"},
    {"socket: \"a\\0b\"", "socket: expected text without a NUL"},
    {"\nworkers: 257", "c.yaml:2: workers: expected a whole number from 1 to 256, got '257'"},
    {"workers: 2.0", "got '2.0'"},
    {"workers: 0x10", "got '0x10'"},
    {"spin_us: 86400000001", "spin_us: expected a whole number from 0 to 86400000000"},
    {"drain_seconds: 30s", "drain_seconds: expected a whole number from 0 to 86400"},
    {"models:\n- name: a", "c.yaml:2: models: a model needs a path or a plugin"},
    {MODEL "name: ''", "c.yaml:3: models: name: expected a name of 1 to 255 bytes of printable UTF-8"},
    {MODEL "name: \"a\\nb\"", "got 'a\\x0ab'"},
    {MODEL "name: a\n- path: a.onnx", "c.yaml:4: models: two models are named 'a'"},
    {MODEL "device: cuda:0", "device: expected auto, cpu or cuda, got 'cuda:0'"},
    {MODEL "instances: 0", "instances: expected a whole number from 1 to 256"},
    {MODEL "host_staging: 512M", "host_staging: expected a whole number of bytes, KiB, MiB,"},
    {MODEL "host_staging: 1.5GiB", "got '1.5GiB'"},
    {MODEL "host_staging: -1", "got '-1'"},
    {MODEL "host_staging: 16777217TiB", "got '16777217TiB'"},
    {MODEL "device_staging: 64", "device_staging: expected a size from 4KiB to 1TiB, got '64'"},
    {MODEL "options: {a: [1]}", "c.yaml:3: models: options: a: expected a single value, got a list"},
    {MODEL "options: {'': 1}", "options: expected a name"},
    {MODEL "warm_up: {x: [1, 0]}", "warm_up: x: expected a whole number from 1 to"},
    {MODEL "warm_up: {x: 64}", "warm_up: x: expected a list, got '64'"},
    {MODEL "warm_up: {x: }", "warm_up: x: expected a shape"},
    {MODEL "warm_up: {x: [1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}", "at most 16 dimensions"},
    {MODEL "max_batch: 0", "max_batch: expected a whole number from 1 to 4096"},
    {MODEL "pad: {x: {value: 1}}", "c.yaml:3: models: pad: x: expected a dimension"},
    {MODEL "pad: {x: {dimension: 0}}", "pad: x: dimension: expected a whole number from 1 to 15"},
    {MODEL "pad: {x: {dimension: 1, value: nan}}", "value: expected a number"},
    {MODEL "pad: {x: 1}", "pad: x: expected a mapping"},
    {MODEL "probe: {x: {size: 1}}", "probe: x: unknown key 'size'; expected one of shape, max_shape, range,"},
    {MODEL "probe: {x: {range: [1]}}", "probe: x: range: expected the least and the greatest"},
    {MODEL "probe: {x: {range: [2, 1]}}", "expected the least and the greatest"},
    {MODEL "probe: {x: {range: [0, inf]}}", "expected the least and the greatest"},
    {MODEL "probe: {x: {range: [1, 2], values: [1]}}", "expected range or values, not both"},
    {MODEL "probe: {x: {values: [one]}}", "probe: x: values: expected a number"},
    {MODEL "probe: {x: {max_shape: [1, 2]}}", "max_shape needs a shape of the same rank"},
    {CLASS "weight: 0", "weight: expected a whole number from 1 to 1000"},
    {CLASS "priority: 8", "priority: expected a whole number from 0 to 7"},
    {MODEL "<<: {instances: 1}", "unknown key '<<'"},
    {CLASS "clients: 4097", "c.yaml:3: classes: clients: expected a whole number from 1 to 4096"},
    {CLASS "window: 0", "window: expected a whole number from 1 to 4096"},
    {CLASS "host_arena: 1GiB", "host_arena: expected a mapping"},
    {CLASS "host_arena: {input: 4095}", "host_arena: input: expected a size from 4KiB to 1TiB"},
    {CLASS "host_arena: {output: 1025GiB}", "host_arena: output: expected a size from 4KiB to 1TiB"},
    {CLASS "device_arena: {input: 2MiB}", "c.yaml:2: classes: device_arena: expected both input and output"},
    {CLASS "window: 1\n- name: c", "c.yaml:4: classes: two classes are named 'c'"},
    {"lane: nng\n---\nlane: nng", "c.yaml:2: expected one YAML document"},
    {"models:\n\t- path: m", "c.yaml:2: invalid YAML: found a tab; indent with spaces"},
    {"lane: nng\nmodels: [\n{path: m}\n", "c.yaml:4: invalid YAML: while parsing a flow sequence (line 2)"},
    {"lane: nng\nsocket: caf\xe9 x\n", "c.yaml:2: invalid YAML: invalid trailing UTF-8"},
    {"models: *missing", "c.yaml:1: invalid YAML: found undefined alias"},
    {"\nmodels: !include other.yaml", "c.yaml:2: tags are not supported"},
    {"&self {models: [*self]}", "models: unknown key 'models'"},
};

START_TEST(an_error_gives_the_line_the_key_and_what_was_expected)
{
    assert_fails(load_text(refusals[_i].text), IMUX_INVALID_ARGUMENT, refusals[_i].words);
}
END_TEST

START_TEST(an_unreadable_file_is_named)
{
    assert_fails(load("--config", "none.yaml"), IMUX_NOT_FOUND, "none.yaml: cannot open the config file");
    assert_fails(load("--config", "sub"), IMUX_SYSTEM_ERROR, "sub: cannot read the config file");
}
END_TEST

/* Appends `count` items to c.yaml. A number follows `prefix` in each, unless `suffix` is NULL. */
static void append(int count, const char *prefix, const char *suffix)
{
    FILE *file = fopen("c.yaml", "a");
    for (int i = 0; i < count; i++) {
        fputs(prefix, file);
        if (suffix)
            fprintf(file, "%d%s", i, suffix);
    }
    ck_assert_int_eq(fclose(file), 0);
}

static const struct {
    const char *start, *prefix, *suffix;
    int limit;
    const char *words;
} limits[] = {
    {"models: [{path: m}]\n", "#", NULL, MIB - 20, "at most 1 MiB"},
    {"models:\n", "- path: m", "\n", 1024, "at most 1024 models"},
    {"models: [{path: m}]\nclasses:\n", "- name: c", "\n", 64, "at most 64 classes"},
    {MODEL "options:\n", "    key", ": 1\n", 256, "at most 256 keys"},
};

START_TEST(a_limit_may_be_reached_but_not_passed)
{
    write_file("c.yaml", limits[_i].start);
    append(limits[_i].limit, limits[_i].prefix, limits[_i].suffix);
    assert_ok(load("--config", "c.yaml"));
    write_file("c.yaml", limits[_i].start);
    append(limits[_i].limit + 1, limits[_i].prefix, limits[_i].suffix);
    assert_fails(load("--config", "c.yaml"), IMUX_INVALID_ARGUMENT, limits[_i].words);
}
END_TEST

static const struct {
    const char *start, *prefix, *suffix;
    const char *words;
} floods[] = {
    {"", "[[[[[[[[", NULL, "nested more than 32 deep"},
    {"", "{a: ", NULL, "nested more than 32 deep"},
    {"", "- - - - ", NULL, "nested more than 32 deep"},
    {"[", "&a", " 1,", "at most 256 anchors"},
    {"", "%TAG !t", "! x\n", "tags are not supported"},
    {"", "key", ": 1\n", "at most 256 keys"},
    {"socket: ", "long", NULL, "expected a path of 1 to 4095 bytes"},
};

START_TEST(a_flood_of_anything_is_refused)
{
    write_file("c.yaml", floods[_i].start);
    append(60000, floods[_i].prefix, floods[_i].suffix);
    assert_fails(load("--config", "c.yaml"), IMUX_INVALID_ARGUMENT, floods[_i].words);
}
END_TEST

START_TEST(aliases_cannot_expand_without_bound)
{
    write_file("c.yaml", MODEL "options: &many\n    first: &long ");
    append(50000, "0123456789", NULL);
    append(20, "\n    key", ": *long");
    append(1000, "\n- {options: *many, path: m", "}");
    assert_fails(load("--config", "c.yaml"), IMUX_INVALID_ARGUMENT, "aliases expand the file");
}
END_TEST

START_TEST(a_damaged_file_is_read_or_refused_by_name)
{
    static const char damage[] = "\0\n\t -:,[]{}&*!?|>'\"#~09az\xff";
    uint64_t seed = 1;
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
        char text[sizeof every_setting - 1];
        memcpy(text, every_setting, sizeof text);
        for (uint64_t left = 1 + test_random(&seed, 3); left > 0; left--) {
            size_t position = test_random(&seed, sizeof text);
            text[position] = damage[test_random(&seed, sizeof damage - 1)];
        }
        unlink("c.yaml"); /* truncating instead makes some file systems flush */
        write_bytes("c.yaml", text, sizeof text);
        if (load("--config", "c.yaml") == IMUX_OK)
            continue;
        refused++;
        ck_assert_msg(error.status == IMUX_INVALID_ARGUMENT &&
                          strstr(error.message, "c.yaml:") == error.message,
                      "round %d: %s", round, error.message);
    }
    ck_assert_int_gt(refused, 1000);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("config_file");
    TCase *tests = config_case(suite, "file");
    tcase_add_loop_test(tests, every_setting_is_read_however_the_file_was_saved, 0, COUNT_OF(forms));
    tcase_add_test(tests, the_command_line_overrides_settings_and_adds_models);
    tcase_add_test(tests, a_model_cannot_have_a_gpu_that_the_broker_does_not);
    tcase_add_loop_test(tests, a_file_without_models_needs_one_on_the_command_line, 0, COUNT_OF(empty_files));
    tcase_add_test(tests, scheduling_settings_are_read_and_have_defaults);
    tcase_add_test(tests, aliases_repeat_a_value);
    tcase_add_loop_test(tests, a_size_is_bytes_or_has_a_unit, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, an_error_gives_the_line_the_key_and_what_was_expected, 0, COUNT_OF(refusals));
    tcase_add_test(tests, an_unreadable_file_is_named);
    tcase_add_loop_test(tests, a_limit_may_be_reached_but_not_passed, 0, COUNT_OF(limits));
    tcase_add_loop_test(tests, a_flood_of_anything_is_refused, 0, COUNT_OF(floods));
    tcase_add_test(tests, aliases_cannot_expand_without_bound);
    tcase_add_test(tests, a_damaged_file_is_read_or_refused_by_name);
    return suite;
}
