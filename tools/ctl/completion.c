#include "tools/ctl/completion.h"

#include <inttypes.h>
#include <string.h>

#include "shared/util/text.h"
#include "tools/common/arguments.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/output.h"
#include "tools/ctl/sample.h"

/* A shell must not stall for long on a hung broker. */
enum { TIMEOUT_MS = 500 };

#define EMBED(shell)                                                                                         \
    __asm__(".pushsection .rodata\n" #shell "_script: .incbin \"tools/ctl/completions/" #shell               \
            "\"\n.byte 0\n.popsection");                                                                     \
    extern const char shell##_script[] __attribute__((visibility("hidden")))

EMBED(bash);
EMBED(zsh);
EMBED(fish);

static const char *const shells[] = {"bash", "zsh", "fish", NULL};
static const char *const scripts[] = {bash_script, zsh_script, fish_script};

/* What the words before the last have said. */
struct line {
    const struct command *command;
    const struct option_spec *pending; /* the option whose value comes next */
    const char *socket, *first_operand;
    const char *word;  /* the last */
    const char *typed; /* its part after any "--option=" */
};

static const struct option_spec *find_option(const char *word)
{
    size_t length = strcspn(word, "=") - strlen("--");
    for (const struct option_spec *option = option_specs; option < option_specs + OPTION_END; option++)
        if (strlen(option->name) == length && strncmp(word + strlen("--"), option->name, length) == 0)
            return option;
    return NULL;
}

/* After "--option=VALUE" it returns VALUE, and after "--option" NULL. */
static const char *enter_option(struct line *line, const char *word)
{
    if (line->pending || strncmp(word, "--", 2) != 0)
        return word;
    const struct option_spec *option = find_option(word);
    line->pending = option && option->value ? option : NULL;
    return line->pending && strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
}

static void read_word(struct line *line, const char *word)
{
    if (!(word = enter_option(line, word)))
        return;
    if (line->pending == &option_specs[OPTION_SOCKET])
        line->socket = word;
    else if (!line->pending && !line->command)
        line->command = command_find(word);
    else if (!line->pending && !line->first_operand)
        line->first_operand = word;
    line->pending = NULL;
}

static void offer(const struct line *line, const char *candidate, const char *suffix, const char *description)
{
    if (candidate && strncmp(candidate, line->typed, strlen(line->typed)) == 0)
        printf("%.*s%s%s%s%s\n", (int)(line->typed - line->word), line->word, candidate, suffix,
               description ? "\t" : "", description ? description : "");
}

static void offer_options(const struct line *line)
{
    for (enum option_id id = 0; id < OPTION_END; id++) {
        char name[32] = "--";
        text_append(name, sizeof name, "%s", option_specs[id].name);
        if (command_takes(line->command, id))
            offer(line, name, "", option_specs[id].help);
    }
}

static void offer_commands(const struct line *line)
{
    for (const struct command *command = commands; command->name; command++)
        offer(line, command->name, "", command->summary);
}

static void offer_words(const struct line *line, const char *const *words)
{
    for (; *words; words++)
        offer(line, *words, "", NULL);
}

/* NULL if the broker does not answer. */
static json_t *fetch(const struct line *line, const char *name)
{
    json_t *report;
    return report_fetch(line->socket, name, TIMEOUT_MS, &report, NULL) == IMUX_OK ? report : NULL;
}

static void offer_names(const struct line *line, const char *name)
{
    json_auto_t *report = fetch(line, name);
    report_for_each(item, report)
        offer(line, report_text(item, "name"), "", NULL);
}

static void offer_clients(const struct line *line, const char *key)
{
    json_auto_t *clients = fetch(line, "clients");
    report_for_each(client, clients) {
        char number[24];
        snprintf(number, sizeof number, "%" PRId64, report_integer(client, key));
        offer(line, number, "", report_text(client, "name"));
    }
}

/* False if what has been typed can only lead to a file. */
static bool offer_tensors(const struct line *line, const char *key, const char *suffix)
{
    json_auto_t *models = line->first_operand ? fetch(line, "models") : NULL;
    bool matches = false;
    report_for_each(tensor, report_get(report_find(models, line->first_operand), key)) {
        const char *name = report_text(tensor, "name");
        offer(line, name, suffix, report_text(tensor, "dtype"));
        matches |= strncmp(name, line->typed, strlen(line->typed)) == 0;
    }
    return matches;
}

/* False for files. */
static bool offer_kind(const struct line *line, enum word_kind kind)
{
    if (kind == WORD_INPUT || kind == WORD_OUTPUT)
        return kind == WORD_INPUT ? offer_tensors(line, "inputs", "=") : offer_tensors(line, "outputs", "");
    if (kind == WORD_COMMAND)
        offer_commands(line);
    if (kind == WORD_MODEL || kind == WORD_CLASS)
        offer_names(line, kind == WORD_MODEL ? "models" : "classes");
    if (kind == WORD_CLIENT || kind == WORD_PID)
        offer_clients(line, kind == WORD_CLIENT ? "id" : "pid");
    if (kind == WORD_ORDER || kind == WORD_SHELL)
        offer_words(line, kind == WORD_ORDER ? order_names : shells);
    return kind != WORD_FILE;
}

static enum word_kind expected_kind(const struct line *line)
{
    if (line->pending)
        return line->pending->kind;
    if (!line->command)
        return WORD_COMMAND;
    return line->first_operand ? line->command->later : line->command->first;
}

int completion_answer(char **words, size_t count)
{
    struct line line = {.word = words[count - 1], .typed = words[count - 1]};
    for (size_t i = 0; i + 1 < count; i++)
        read_word(&line, words[i]);
    if (!line.pending && line.word[0] == '-' && !strchr(line.word, '=')) {
        offer_options(&line);
        return 0;
    }
    line.typed = enter_option(&line, line.word);
    return line.typed && !offer_kind(&line, expected_kind(&line));
}

static void view_script(json_t *answer)
{
    fputs(report_text(answer, "script"), stdout);
}

imux_status run_completion(const struct invocation *invocation, imux_error *error)
{
    int64_t shell;
    if (parse_word(invocation->operands[0], shells, &shell, error) != IMUX_OK)
        arguments_refuse(error->message);
    json_auto_t *answer = json_pack("{ss ss}", "shell", shells[shell], "script", scripts[shell]);
    output_show(invocation, answer, view_script);
    return IMUX_OK;
}
