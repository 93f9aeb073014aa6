#include "broker/models/journal.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

struct journal {
    _Atomic uint32_t current;
    struct draft {
        size_t size;
        char text[8 * MIB];
    } drafts[2];
};

imux_status journal_create(struct journal **journal, imux_error *error)
{
    void *pages = mmap(NULL, sizeof **journal, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        return error_from_errno(error, "cannot map the journal of models");
    *journal = pages;
    return IMUX_OK;
}

void journal_destroy(struct journal *journal)
{
    if (journal)
        munmap(journal, sizeof *journal);
}

imux_status journal_write(struct journal *journal, const json_t *value, imux_error *error)
{
    uint32_t next = !journal->current;
    struct draft *draft = &journal->drafts[next];
    draft->size = json_dumpb(value, draft->text, sizeof draft->text, JSON_COMPACT);
    if (draft->size == 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the journal of models");
    if (draft->size > sizeof draft->text)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "the settings of all live changes may take %zu MiB at most",
                         sizeof draft->text / MIB);
    journal->current = next;
    return IMUX_OK;
}

imux_status journal_read(const struct journal *journal, json_t **value, imux_error *error)
{
    const struct draft *draft = &journal->drafts[journal->current];
    json_error_t problem;
    *value = NULL;
    if (draft->size > 0 && !(*value = json_loadb(draft->text, draft->size, 0, &problem)))
        return error_set(error, IMUX_SYSTEM_ERROR, "cannot read the journal of models: %s", problem.text);
    return IMUX_OK;
}
