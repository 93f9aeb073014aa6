#include "broker/config/defaults.h"

#include <string.h>
#include <unistd.h>

#include "broker/config/check.h"
#include "broker/config/storage.h"
#include "broker/config/value.h"
#include "shared/util/cgroups.h"
#include "shared/util/clock.h"
#include "shared/util/cpus.h"
#include "shared/util/log.h"
#include "shared/util/util.h"

enum { LEAST_DEFAULT_INSTANCES = 2, MOST_DEFAULT_INSTANCES = 16 };

static uint32_t default_instances(void)
{
    int count = cpu_count();
    return MIN(MAX(count, LEAST_DEFAULT_INSTANCES), MOST_DEFAULT_INSTANCES);
}

static size_t machine_memory(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

/* The rest is for the kernel, for clients in the same cgroup, and for what the runtimes allocate unseen. */
static size_t default_memory_budget(void)
{
    size_t limit = cgroup_memory_limit(OWN_CGROUPS);
    return MIN(limit, machine_memory()) / 5 * 4;
}

/* Pinned pages cannot be paged out, and on a Jetson they come out of the GPU's memory too. */
static size_t default_pinned_bytes(void)
{
    return MIN(machine_memory() / 16, 4 * GIB);
}

imux_status defaults_init(struct config *config, imux_error *error)
{
    *config = (struct config){.spin = 100 * MICROSECOND,
                              .drain_time = 30 * SECOND,
                              .is_supervised = true,

                              .hang_time = 60 * SECOND,
                              .idle_time = -1,
                              .memory_budget = default_memory_budget(),
                              .handshake_time = 10 * SECOND,
                              .pinned_bytes = default_pinned_bytes()};
    config->models = storage_allocate(config, MAX_MODELS * sizeof *config->models, error);
    config->classes = storage_allocate(config, MAX_CLASSES * sizeof *config->classes, error);
    return config->models && config->classes ? IMUX_OK : IMUX_OUT_OF_MEMORY;
}

static bool names_others(const struct access_list *access)
{
    const struct id_list *users = &access->users;
    return access->groups.count > 0 ||
           (users->count > 0 && (users->ids[0] != geteuid() || users->ids[users->count - 1] != geteuid()));
}

imux_status defaults_check_access(const struct config *config, const struct model_config *model,
                                  imux_error *error)
{
    if (config->is_shared || !(names_others(&model->access) || names_others(&model->updaters)))
        return IMUX_OK;
    return error_set(error, IMUX_INVALID_ARGUMENT,
                     "model '%s' names users or groups, but none may connect; admit them with --allow-user "
                     "or --allow-group, or with users or groups for the broker or a class",
                     model->name);
}

/* It is no error, since a service's command line may give them whatever its config says. */
void defaults_warn_of_unused_lists(const struct config *config)
{
    bool is_unused = names_others(&config->access);
    for (size_t i = 0; i < config->class_count; i++)
        is_unused &= config->classes[i].access.is_given;
    if (is_unused)
        log_line("--allow-user, --allow-group and the broker's users and groups admit nobody, since every "
                 "class has lists of its own");
}

/* Models */

struct model_config defaults_for_model(const struct config *config)
{
    return (struct model_config){
        .device = config->device,
        .max_batch = config->max_batch,
        .hang_time = config->hang_time,
        .idle_time = config->idle_time,
        .load_time = 3600 * SECOND,
        .host_staging = GIB,
        .device_staging = 64 * MIB,
    };
}

static imux_status make_absolute(struct config *config, const char **path, imux_error *error)
{
    if (!*path || (*path)[0] == '/')
        return IMUX_OK;
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder))
        return error_from_errno(error, "cannot find the working directory");
    return storage_join(config, folder, *path, path, error);
}

/* The last dot of the file's name and what follows it, or the empty string at the end of `path`. */
static const char *extension(const char *path)
{
    const char *file = basename(path);
    const char *dot = strrchr(file, '.');
    return dot && dot != file ? dot : strchr(file, '\0');
}

static bool is_python_file(const char *type)
{
    return strncasecmp(type, ".py", 3) == 0 && (type[3] == '\0' || type[3] == ':');
}

/* FILE.py:ATTRIBUTE names one of a file's models. */
static imux_status split_attribute(struct config *config, struct model_config *model, imux_error *error)
{
    const char *colon = strchr(extension(model->path), ':');
    if (!colon)
        return IMUX_OK;
    model->attribute = colon[1] ? colon + 1 : NULL;
    return storage_print(config, &model->path, error, "%.*s", (int)(colon - model->path), model->path);
}

static imux_status complete_files(struct config *config, struct model_config *model, imux_error *error)
{
    if (!model->path)
        model->path = model->plugin;
    if (!model->path)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a model needs a path or a plugin");
    const char *type = model->plugin ? "" : extension(model->path);
    if (strcmp(type, ".yaml") == 0 || strcmp(type, ".yml") == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected a model; a config file goes after --config");
    if (strcmp(type, ".so") == 0)
        model->plugin = model->path;
    model->backend = model->plugin                   ? BACKEND_PLUGIN
                     : strcasecmp(type, ".pt2") == 0 ? BACKEND_AOTI
                     : is_python_file(type)          ? BACKEND_PYTHON
                                                     : BACKEND_ONNX;
    if (model->backend == BACKEND_PYTHON)
        TRY(split_attribute(config, model, error));
    if (model->python && strchr(model->python, '/'))
        TRY(make_absolute(config, &model->python, error));
    TRY(make_absolute(config, &model->path, error));
    return make_absolute(config, &model->plugin, error);
}

const char *config_file_stem(const char *path, int *length)
{
    const char *file = basename(path);
    *length = (int)(extension(file) - file);
    return file;
}

static imux_status name_after_file(struct config *config, struct model_config *model, imux_error *error)
{
    int length;
    const char *stem = config_file_stem(model->path, &length);
    TRY(storage_print(config, &model->name, error, "%.*s", length, stem));
    return error_within(value_check_name(model->name, error), error, "cannot name the model after its file");
}

static imux_status check_model(const struct config *config, const struct model_config *model,
                               imux_error *error)
{
    if (config->model_count == MAX_MODELS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected at most %d models", MAX_MODELS);
    if (model->device == DEVICE_CUDA && config->device == DEVICE_CPU)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "model '%s' asks for device cuda, but the broker's device is cpu", model->name);
    for (size_t i = 0; i < config->model_count; i++)
        if (strcmp(config->models[i].name, model->name) == 0)
            return error_set(error, IMUX_INVALID_ARGUMENT,
                             "two models are named '%s'; give each a name of its own", model->name);
    return IMUX_OK;
}

/*
 * On a GPU one instance copies while another computes; more would mostly take memory. Each instance of a
 * Python model is a process with its own copy.
 */
static void complete_instances(const struct config *config, struct model_config *model)
{
    uint32_t usual = config->workers ? config->workers : default_instances();
    if (model->backend == BACKEND_PYTHON)
        usual = 1;
    model->gpu_instances = model->instances ? model->instances : MIN(usual, 2);
    model->instances = model->instances ? model->instances : usual;
}

imux_status defaults_add_model(struct config *config, struct model_config model, imux_error *error)
{
    TRY(complete_files(config, &model, error));
    if (!model.name)
        TRY(name_after_file(config, &model, error));
    TRY(check_model(config, &model, error));
    if (config->is_only_checked)
        TRY(check_model_files(&model, error));
    if (config->device == DEVICE_CPU)
        model.device = DEVICE_CPU;
    complete_instances(config, &model);
    config->models[config->model_count++] = model;
    return IMUX_OK;
}

imux_status defaults_add_changed_model(struct config *config, struct model_config model,
                                       const struct model_config *base, imux_error *error)
{
    /* One of the two was filled in from the other, and so follows it. */
    bool is_one_file = base->plugin && strcmp(base->plugin, base->path) == 0;
    if (is_one_file && model.path != base->path && model.plugin == base->plugin)
        model.plugin = NULL;
    else if (is_one_file && model.plugin != base->plugin && model.path == base->path)
        model.path = NULL;
    if (model.path != base->path)
        model.attribute = NULL;
    TRY(defaults_add_model(config, model, error));
    struct model_config *added = &config->models[config->model_count - 1];
    if (model.instances == 0 && (added->backend == BACKEND_PYTHON) == (base->backend == BACKEND_PYTHON)) {
        added->instances = base->instances;
        added->gpu_instances = base->gpu_instances;
    }
    return IMUX_OK;
}

int64_t config_idle_time(const struct model_config *model)
{
    return model->idle_time >= 0 ? model->idle_time : model->is_on_demand ? 300 * SECOND : 0;
}

/* Each further model that is loaded adds a worker, which the scheduler keeps for it: see `shared_workers`
 * there. */
uint32_t config_workers_for(const struct config *config, size_t model_count)
{
    uint32_t further_models = (uint32_t)MAX(model_count, 1) - 1;
    return config->workers ? config->workers : MIN(default_instances() + further_models, MAX_WORKERS);
}

/* Classes */

struct class_config defaults_for_class(void)
{
    return (struct class_config){
        .name = "default",
        .clients = 128,
        .window = 128,
        .weight = 1,
        .lent_bytes = 64 * GIB,
        .host_arena = {.input = 512 * MIB, .output = 512 * MIB},
        .pinned = 128 * MIB,
        .device_arena_count = 16,
    };
}

imux_status defaults_add_class(struct config *config, struct class_config class, imux_error *error)
{
    if (config->class_count == MAX_CLASSES)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected at most %d classes", MAX_CLASSES);
    if ((class.device_arena.input == 0) != (class.device_arena.output == 0))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "device_arena: expected both input and output, or neither");
    for (size_t i = 0; i < config->class_count; i++)
        if (strcmp(config->classes[i].name, class.name) == 0)
            return error_set(error, IMUX_INVALID_ARGUMENT,
                             "two classes are named '%s'; give each a name of its own", class.name);
    if (!class.access.is_given)
        class.access = (struct access_list){.users = config->access.users, .groups = config->access.groups};
    config->is_shared |= names_others(&class.access);
    config->classes[config->class_count++] = class;
    return IMUX_OK;
}
