#include "tests/stress/fuzz/script.h"

#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <unistd.h>

static const char separator[4] = "STEP";

static char seed_bytes[4096];
static struct wire_writer seed = {seed_bytes, sizeof seed_bytes, 0};

void fuzz_fail(const char *condition, const char *file, int line)
{
    char message[512];
    snprintf(message, sizeof message, "%s:%d: expected %s", file, line, condition);
    /* Standard error is closed, to silence the broker's log. */
    __sanitizer_report_error_summary(message);
    abort();
}

void expect_clean_error(imux_status status, const imux_error *error)
{
    if (status == IMUX_OK)
        return;
    expect(error->status == status && status_is_known(status));
    expect(strnlen(error->message, sizeof error->message) < sizeof error->message);
    for (const char *next = error->message; *next; next++)
        expect((unsigned char)*next >= ' ' && *next != 0x7f);
}

static void run_step(const uint8_t *step, size_t size, step_action *const *actions, size_t action_count)
{
    char *copy = memcpy(malloc(size), step, size);
    actions[step[0] % action_count](&(struct wire_reader){copy + 1, size - 1, false});
    free(copy);
}

void script_play(const uint8_t *data, size_t size, step_action *const *actions, size_t action_count)
{
    for (const uint8_t *end = data + size; data < end;) {
        const uint8_t *stop = memmem(data, (size_t)(end - data), separator, sizeof separator) ?: end;
        if (stop > data)
            run_step(data, (size_t)(stop - data), actions, action_count);
        data = stop == end ? end : stop + sizeof separator;
    }
}

struct wire_writer *seed_step(uint8_t action)
{
    wire_put(&seed, separator, sizeof separator);
    wire_put(&seed, &action, sizeof action);
    return &seed;
}

void seed_save(void)
{
    static int count;
    char path[32];
    snprintf(path, sizeof path, "corpus/seed-%d", ++count);
    expect(seed.size <= seed.capacity);
    if (access("corpus", W_OK) == 0)
        write_file(path, seed.bytes, seed.size);
    seed.size = 0;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "we");
    expect(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}
