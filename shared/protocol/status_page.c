#include "shared/protocol/status_page.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"

#define NAME_PREFIX "/infermux-"

const char *broker_state_name(enum broker_state state)
{
    static const char *const names[] = {"Initialization", "Operational", "Draining",
                                        "Closed",         "Failed",      "Restarting"};
    return state < COUNT_OF(names) ? names[state] : "Unknown";
}

const char *activity_kind_name(enum activity_kind kind)
{
    static const char *const names[] = {"running", "loading", "unloading", "updating", "loading"};
    return kind < COUNT_OF(names) ? names[kind] : "unknown";
}

void status_page_reset(struct status_page *page)
{
    memset(&page->pid, 0, sizeof *page - offsetof(struct status_page, pid));
    page->pid = getpid();
    page->started = clock_now();
}

static bool read_name(int lock_file, char name[STATUS_PAGE_NAME_SIZE])
{
    ssize_t length = pread(lock_file, name, STATUS_PAGE_NAME_SIZE - 1, 0);
    name[length > 0 ? length : 0] = '\0';
    return strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) == 0;
}

void status_page_unlink(int lock_file)
{
    char name[STATUS_PAGE_NAME_SIZE];
    if (read_name(lock_file, name))
        shm_unlink(name);
}

static imux_status write_name(int lock_file, const char *name, imux_error *error)
{
    if (pwrite(lock_file, name, strlen(name), 0) != (ssize_t)strlen(name))
        return error_from_errno(error, "cannot write the lock file");
    return IMUX_OK;
}

/* The new file may be a copy of the old, and then names no dead broker's page. */
imux_status status_page_move(int from_lock_file, int to_lock_file, imux_error *error)
{
    char name[STATUS_PAGE_NAME_SIZE], dead[STATUS_PAGE_NAME_SIZE];
    read_name(from_lock_file, name);
    if (read_name(to_lock_file, dead) && strcmp(dead, name) != 0)
        shm_unlink(dead);
    return write_name(to_lock_file, name, error);
}

/* Closes `file`. */
static imux_status map_page(int file, bool sized, int protection, void **page, imux_error *error)
{
    *page = sized ? mmap(NULL, sizeof(struct status_page), protection, MAP_SHARED, file, 0) : MAP_FAILED;
    imux_status status =
        *page == MAP_FAILED ? error_from_errno(error, "cannot map the status page") : IMUX_OK;
    close(file);
    return status;
}

imux_status status_page_create(int lock_file, struct status_page **page, imux_error *error)
{
    status_page_unlink(lock_file);
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return error_from_errno(error, "cannot name the status page");
    char name[STATUS_PAGE_NAME_SIZE];
    snprintf(name, sizeof name, NAME_PREFIX "%016" PRIx64, random);
    TRY(write_name(lock_file, name, error));
    int file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file < 0)
        return error_from_errno(error, "cannot create the status page in /dev/shm");
    /* Reserving the page now turns a full /dev/shm into an error instead of a SIGBUS. */
    bool sized = fallocate(file, 0, 0, sizeof **page) == 0;
    void *mapped;
    imux_status status = map_page(file, sized, PROT_READ | PROT_WRITE, &mapped, error);
    if (status != IMUX_OK) {
        shm_unlink(name);
        return status;
    }
    *page = mapped;
    (*page)->version = STATUS_PAGE_VERSION;
    status_page_reset(*page);
    return IMUX_OK;
}

static bool read_live_name(const struct socket_paths *paths, char name[STATUS_PAGE_NAME_SIZE])
{
    int file = open(paths->lock, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct flock lock = {.l_type = F_RDLCK};
    bool live = fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && read_name(file, name);
    close(file);
    return live;
}

imux_status status_page_open(const struct socket_paths *paths, const struct status_page **page,
                             imux_error *error)
{
    char name[STATUS_PAGE_NAME_SIZE];
    if (!read_live_name(paths, name))
        return error_set(error, IMUX_UNAVAILABLE, "no broker is running at '%s'", paths->control.sun_path);
    int file = shm_open(name, O_RDONLY, 0);
    if (file < 0)
        return error_from_errno(error, "cannot open the status page");
    struct stat status;
    bool sized = fstat(file, &status) == 0 && (size_t)status.st_size >= sizeof **page;
    void *mapped;
    TRY(map_page(file, sized, PROT_READ, &mapped, error));
    if (((const struct status_page *)mapped)->version != STATUS_PAGE_VERSION) {
        status_page_close(mapped);
        return error_set(error, IMUX_UNSUPPORTED, "the status page is of another version of infermux");
    }
    *page = mapped;
    return IMUX_OK;
}

void status_page_close(const struct status_page *page)
{
    munmap((void *)page, sizeof *page);
}
