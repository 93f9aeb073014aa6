#include "broker/transport/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/error.h"

enum { USUAL_OVERFLOW_ID = 65534 };

struct first_line {
    char text[64];
};

/* Empty if the file cannot be read. */
static struct first_line read_start(const char *path)
{
    struct first_line line = {""};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return line;
    if (read(file, line.text, sizeof line.text - 1) < 0)
        line.text[0] = '\0';
    close(file);
    return line;
}

/* A map is complete if it is one range, of every id. */
static uint32_t find_overflow_id(const char *map_path, const char *setting_path)
{
    struct first_line map = read_start(map_path), setting = read_start(setting_path);
    if (strstr(map.text, " 4294967295\n"))
        return UNMAPPED_ID;
    return setting.text[0] ? (uint32_t)strtoul(setting.text, NULL, 10) : USUAL_OVERFLOW_ID;
}

struct overflow_ids credentials_find_overflow_ids(void)
{
    return (struct overflow_ids){find_overflow_id("/proc/self/uid_map", "/proc/sys/kernel/overflowuid"),
                                 find_overflow_id("/proc/self/gid_map", "/proc/sys/kernel/overflowgid")};
}

static imux_status read_groups(struct identity *identity, int socket, gid_t primary, imux_error *error)
{
    socklen_t size = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) != 0 && errno != ERANGE)
        return error_from_errno(error, "cannot count the client's groups");
    identity->groups = malloc(sizeof primary + size);
    if (!identity->groups || getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, identity->groups + 1, &size) != 0)
        return error_from_errno(error, "cannot read the client's groups");
    identity->groups[0] = primary;
    identity->group_count = 1 + size / sizeof primary;
    return IMUX_OK;
}

imux_status credentials_identify(struct identity *identity, int socket, const struct ucred *credentials,
                                 struct overflow_ids overflow, imux_error *error)
{
    uint32_t user = credentials->uid == overflow.user ? UNMAPPED_ID : credentials->uid;
    *identity = (struct identity){.is_owner = user == geteuid(), .user = user};
    if (identity->is_owner)
        return IMUX_OK;
    TRY(read_groups(identity, socket, credentials->gid, error));
    for (size_t i = 0; i < identity->group_count; i++)
        if (identity->groups[i] == overflow.group)
            identity->groups[i] = UNMAPPED_ID;
    return IMUX_OK;
}
