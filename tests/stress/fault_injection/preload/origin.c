#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <string.h>

#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tests/stress/fault_injection/preload/internal.h"

enum owner { FOREIGN, LIBC, HELPER, OURS };

struct place {
    uintptr_t address, offset;
    const char *file;
};

static __thread __attribute__((tls_model("initial-exec"))) bool is_tracing;

static int find_in(struct dl_phdr_info *object, size_t size, void *found)
{
    (void)size;
    struct place *place = found;
    place->offset = place->address - object->dlpi_addr;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (place->offset - part->p_vaddr < part->p_memsz)
            place->file = object->dlpi_name[0] ? basename(object->dlpi_name) : program_invocation_short_name;
    return place->file != NULL;
}

static struct place locate(const void *address)
{
    struct place place = {.address = (uintptr_t)address};
    dl_iterate_phdr(find_in, &place);
    place.file = place.file ?: "";
    return place;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static enum owner owner_of(const void *address)
{
    const char *file = locate(address).file;
    bool is_broker = strcmp(program_invocation_short_name, "infermuxd") == 0;
    if (strcmp(file, "infermuxd") == 0 || starts_with(file, "libinfermux.so"))
        return OURS;
    if (is_broker &&
        (starts_with(file, "libyaml") || starts_with(file, "libjansson") || starts_with(file, "libnng")))
        return HELPER;
    return starts_with(file, "libc.so") ? LIBC : FOREIGN;
}

/* What libc acquires, as for asprintf, is on behalf of its caller. */
struct origin origin_find(const char *call, void *caller)
{
    struct origin origin = {.call = call};
    void *frames[ORIGIN_DEPTH + 8];
    if (is_tracing || owner_of(caller) == FOREIGN)
        return origin;
    is_tracing = true;
    int depth = backtrace(frames, COUNT_OF(frames)), first = 0;
    is_tracing = false;
    while (first < depth && frames[first] != caller)
        first++;
    while (first < depth && owner_of(frames[first]) == LIBC)
        first++;
    if (first < depth && owner_of(frames[first]) != FOREIGN) {
        /* nng crashes if its own allocations fail as it starts or makes a pipe, so its functions fail
         * instead. */
        origin.must_succeed = starts_with(locate(frames[first]).file, "libnng");
        origin.depth = MIN(depth - first, ORIGIN_DEPTH);
        memcpy(origin.frames, frames + first, (size_t)origin.depth * sizeof *frames);
    }
    return origin;
}

uint64_t origin_hash(const struct origin *origin, int own_frames)
{
    uint64_t hash = (uint8_t)origin->call[0];
    bool is_brief = own_frames < ORIGIN_DEPTH;
    if (is_brief && owner_of(origin->frames[0]) == HELPER)
        own_frames = 1;
    for (int i = 0; i < origin->depth && own_frames > 0; i++) {
        bool is_ours = owner_of(origin->frames[i]) == OURS;
        if (i == 0 || is_ours || !is_brief)
            hash = (hash ^ locate(origin->frames[i]).offset) * 0x9e3779b97f4a7c15;
        own_frames -= is_ours;
    }
    return hash;
}

void origin_describe(const struct origin *origin, char text[FAULT_INJECTION_TEXT])
{
    text[0] = '\0';
    text_append(text, FAULT_INJECTION_TEXT, "%s in", origin->call);
    for (int i = 0; i < origin->depth; i++) {
        struct place place = locate(origin->frames[i]);
        text_append(text, FAULT_INJECTION_TEXT, " %s+%#zx", place.file, (size_t)place.offset - 1);
    }
}

/* The first backtrace loads a library, which is not safe at any moment. */
__attribute__((constructor(101))) static void load_unwinder(void)
{
    is_tracing = true;
    backtrace((void *[1]){NULL}, 1);
    is_tracing = false;
}
