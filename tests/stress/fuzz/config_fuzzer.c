/* Config files: each is refused with a clean error, or gives settings that are within their limits. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "broker/config/config.h"
#include "tests/stress/fuzz/script.h"

static int file;
static char path[32];

static void expect_name(const char *name)
{
    expect(name[0] && strlen(name) <= IMUX_MAX_NAME && !strpbrk(name, "\n\r\033"));
}

static void expect_sound_model(const struct model_config *model)
{
    expect_name(model->name);
    expect(model->path[0] == '/' && (!model->plugin || model->plugin[0] == '/'));
    expect(model->instances >= 1 && model->max_batch <= MAX_BATCH_ROWS);
    for (size_t i = 0; i < model->option_count; i++)
        expect(strlen(model->options[i].key) + strlen(model->options[i].value) < MIB);
    for (size_t i = 0; i < model->warm_up_count; i++)
        expect(model->warm_up[i].shape.rank <= IMUX_MAX_RANK);
    for (size_t i = 0; i < model->pad_count; i++)
        expect(model->pad[i].dimension >= 1 && model->pad[i].dimension < IMUX_MAX_RANK);
}

static void expect_sound_class(const struct class_config *class)
{
    expect_name(class->name);
    expect(class->clients >= 1 && class->weight >= 1 && class->priority < PRIORITY_LEVELS);
    expect(class->window >= 1 && class->window <= WIRE_MAX_WINDOW);
    expect(class->host_arena.input < SIZE_MAX / 4 && class->host_arena.output < SIZE_MAX / 4);
}

static void expect_sound(const struct config *config)
{
    expect(config_workers_for(config, config->model_count) >= 1);
    expect(config->spin >= 0 && config->drain_time >= 0 && config->class_count >= 1);
    for (size_t i = 0; i < config->model_count; i++)
        expect_sound_model(&config->models[i]);
    for (size_t i = 0; i < config->class_count; i++)
        expect_sound_class(&config->classes[i]);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    file = memfd_create("config", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config config;
    imux_error error;
    bool done;
    expect(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);
    imux_status status = config_load(&config, 3, (char *[]){"", "--config", path, NULL}, &done, &error);
    expect_clean_error(status, &error);
    if (status == IMUX_OK)
        expect_sound(&config);
    config_destroy(&config);
    return 0;
}
