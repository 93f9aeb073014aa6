/* What the doctor checks of the socket's folder, shared memory and the kernel's limits. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "shared/protocol/status_page.h"
#include "tools/common/report.h"
#include "tools/ctl/findings.h"

enum { DESCRIPTORS_PER_CLIENT = 4, SPARE_DESCRIPTORS = 64, DEFAULT_CLIENTS = 128, STRICT_OVERCOMMIT = 2 };

/* The broker makes the folder if it is missing, but not that folder's parent. */
static void examine_folder(struct examination *examination, struct sockaddr_un address)
{
    struct sockaddr_un copy = address;
    char *folder = dirname(copy.sun_path);
    if (access(folder, F_OK) != 0 && errno == ENOENT)
        folder = dirname(folder);
    if (access(folder, W_OK | X_OK) == 0)
        find_ok(examination, "socket", "a broker can create '%s'", address.sun_path);
    else
        find_problem(examination, "socket", "create the folder for this user, or choose another --socket",
                     "no broker of this user can listen in '%s': %s", folder, strerror(errno));
}

static void examine_file(struct examination *examination, const struct socket_paths *paths)
{
    const char *path = paths->control.sun_path;
    struct stat status;
    if (stat(path, &status) != 0 && errno != EACCES)
        examine_folder(examination, paths->control);
    else if (access(path, W_OK) != 0)
        find_problem(
            examination, "permissions",
            "start infermuxd with --allow-user or --allow-group, in a folder that this user can enter",
            "uid %u cannot open '%s': %s", geteuid(), path, strerror(errno));
    else if (!S_ISSOCK(status.st_mode))
        find_problem(examination, "socket", "remove it, or choose another --socket", "'%s' is not a socket",
                     path);
    else if (access(paths->nng.sun_path, W_OK) != 0)
        find_problem(examination, "socket", "share the socket's whole folder with a container",
                     "cannot open '%s': %s", paths->nng.sun_path, strerror(errno));
    else
        find_ok(examination, "socket", "'%s' belongs to uid %u, and this user can open it", path,
                status.st_uid);
}

void examine_socket(struct examination *examination)
{
    struct socket_paths paths;
    imux_error error;
    if (socket_paths_init(&paths, examination->invocation->socket, &error) != IMUX_OK)
        find_problem(examination, "socket", "choose a shorter path", "%s", error.message);
    else if (socket_paths_check_folder(&paths, &error) != IMUX_OK)
        find_problem(examination, "permissions", "make the folder yours with mode 700, or remove it", "%s",
                     error.message);
    else
        examine_file(examination, &paths);
}

static void examine_arenas(struct examination *examination)
{
    int file = memfd_create("infermuxctl", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file >= 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
        find_ok(examination, "ipc", "host tensors travel in sealed memfds");
    else
        find_problem(examination, "ipc", "allow memfd_create in the seccomp profile",
                     "cannot make a sealed memfd: %s", strerror(errno));
    if (file >= 0)
        close(file);
}

void examine_shared_memory(struct examination *examination)
{
    struct statvfs space;
    examine_arenas(examination);
    if (access("/dev/shm", W_OK) != 0 || statvfs("/dev/shm", &space) != 0)
        find_warning(examination, "ipc", "mount a tmpfs there; clients do not need one",
                     "a broker cannot put its status page in /dev/shm: %s", strerror(errno));
    else if (space.f_blocks > 0 && space.f_bavail * space.f_frsize < sizeof(struct status_page))
        find_warning(examination, "ipc", "remove files from it, or enlarge it",
                     "/dev/shm is too full for a broker's status page");
}

static void examine_descriptors(struct examination *examination)
{
    struct rlimit own = {0};
    getrlimit(RLIMIT_NOFILE, &own);
    json_t *report = examination->report;
    int64_t limit =
        report ? report_integer(report, "status.descriptor_limit") : (int64_t)MIN(own.rlim_max, INT32_MAX);
    int64_t clients = report ? 0 : DEFAULT_CLIENTS;
    report_for_each(class, report_get(report, "classes"))
        clients += report_integer(class, "most_clients");
    int64_t needed = clients * DESCRIPTORS_PER_CLIENT + SPARE_DESCRIPTORS;
    if (limit >= needed)
        find_ok(examination, "limits", "%" PRId64 " descriptors are enough for %" PRId64 " clients", limit,
                clients);
    else
        find_warning(examination, "limits", "raise the broker's ulimit -Hn, or systemd's LimitNOFILE",
                     "%" PRId64 " clients need %" PRId64 " descriptors, but the limit is %" PRId64, clients,
                     needed, limit);
}

static bool overcommit_is_strict(void)
{
    FILE *file = fopen("/proc/sys/vm/overcommit_memory", "re");
    bool is_strict = file && fgetc(file) == '0' + STRICT_OVERCOMMIT;
    if (file)
        fclose(file);
    return is_strict;
}

/* Arenas and staging areas are large, and mostly never touched. */
static void examine_address_space(struct examination *examination)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        find_warning(examination, "limits", "lift ulimit -v, or shrink host_arena and host_staging",
                     "the address space is limited to %ju MiB, and each client maps 1 GiB by default",
                     (uintmax_t)(limit.rlim_cur / MIB));
    if (overcommit_is_strict())
        find_warning(examination, "limits", "set vm.overcommit_memory=0, or shrink host_staging",
                     "the kernel does not overcommit, so untouched staging areas count as used memory");
}

static void examine_class(struct examination *examination, json_t *class)
{
    const char *name = report_text(class, "name");
    int64_t clients = report_integer(class, "clients"), refusals = report_integer(class, "turned_away");
    int64_t arenas = report_integer(class, "device_arenas");
    if (refusals > 0 || clients == report_integer(class, "most_clients"))
        find_warning(examination, "limits", "raise the class's clients in the config file",
                     "class '%s' has %" PRId64 " of %" PRId64 " clients, and has refused %" PRId64
                     " attempts",
                     name, clients, report_integer(class, "most_clients"), refusals);
    if (arenas > 0 && report_integer(class, "leased_arenas") == arenas)
        find_warning(examination, "limits", "raise the count of the class's device_arena",
                     "class '%s' has leased all its %" PRId64 " device arenas", name, arenas);
}

void examine_limits(struct examination *examination)
{
    examine_descriptors(examination);
    examine_address_space(examination);
    report_for_each(class, report_get(examination->report, "classes"))
        examine_class(examination, class);
}
