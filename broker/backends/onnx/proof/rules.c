#include "broker/backends/onnx/proof/rules.h"

#include <inttypes.h>
#include <stdio.h>

#include "shared/util/util.h"

static const struct domain {
    const char *name, *prefix;
    int64_t oldest, newest; /* the opsets that the rules were written from */
} domains[] = {
    {"", "", 7, 29},
    {"ai.onnx", "", 7, 29},
    {"ai.onnx.ml", "ml.", 1, 5},
    {"com.microsoft", "ms.", 1, 1},
};

static const struct rule *const families[] = {
    elementwise_rules, constant_rules,  shape_rules,   slice_rules,         gather_rules,
    matrix_rules,      reduction_rules, spatial_rules, normalization_rules, ml_rules,
    sequence_rules,    attention_rules, random_rules,
};

/* More than any operator has. It bounds the time to find one. */
enum { MAX_ATTRIBUTES = 32 };

static const struct domain *find_domain(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(domains); i++)
        if (strcmp(domains[i].name, text_or_empty(name)) == 0)
            return &domains[i];
    return NULL;
}

void rules_check_opsets(struct analysis *analysis, const Onnx__Model *model)
{
    for (size_t i = 0; i < model->n_functions; i++)
        NEED(analysis, !find_domain(model->functions[i]->domain),
             "it defines functions in a standard domain");
    for (size_t i = 0; i < model->n_opsets; i++) {
        const struct domain *domain = find_domain(model->opsets[i]->domain);
        int64_t version = model->opsets[i]->version;
        if (!domain)
            continue;
        NEED(analysis, version >= domain->oldest && version <= domain->newest,
             "it has opset %" PRId64 " of '%s', and the rules cover %" PRId64 " to %" PRId64, version,
             domain->name[0] ? domain->name : "ai.onnx", domain->oldest, domain->newest);
        if (domain->prefix[0])
            continue;
        NEED(analysis, !analysis->opset || analysis->opset == version, "it names two standard opsets");
        analysis->opset = version;
    }
}

bool rules_is_standard(const Onnx__Node *node, const char *operator)
{
    const struct domain *domain = find_domain(node->domain);
    return domain && !domain->prefix[0] && strcmp(text_or_empty(node->op_type), operator) == 0;
}

static bool has_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    if (length == 0 || strchr(word, ' '))
        return false;
    for (const char *found = words; (found = strstr(found, word)); found++)
        if ((found == words || found[-1] == ' ') && (found[length] == ' ' || found[length] == '\0'))
            return true;
    return false;
}

static const struct rule *find_rule(const Onnx__Node *node)
{
    const struct domain *domain = find_domain(node->domain);
    char name[64];
    if (!domain || !node->op_type || strchr(node->op_type, '.'))
        return NULL;
    snprintf(name, sizeof name, "%s%s", domain->prefix, node->op_type);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const struct rule *rule = families[i]; rule->apply; rule++)
            if (has_word(rule->operators, name))
                return rule;
    return NULL;
}

static void check_inputs(struct analysis *analysis, const struct rule *rule, const struct node *node)
{
    size_t required = rule->most_inputs == ANY_COUNT ? MAX(node->input_count, rule->required_inputs)
                                                     : rule->required_inputs;
    for (size_t i = 0; i < MAX(node->input_count, required); i++) {
        const struct value *input = node_input(node, i);
        NEED(analysis, input || i >= required, "lacks its input %zu", i);
        NEED(analysis, !input || i < MAX(required, rule->most_inputs), "has no rule for its input %zu", i);
        if (!(rule->special_inputs & INPUT(MIN(i, 31))))
            need_ordinary(analysis, input);
    }
}

void rules_apply(struct analysis *analysis, struct node *node)
{
    const struct rule *rule = find_rule(node->proto);
    NEED(analysis, rule && node->proto->n_attributes <= MAX_ATTRIBUTES, "has no rule");
    for (size_t i = 0; i < node->proto->n_attributes; i++) {
        const char *name = text_or_empty(node->proto->attributes[i]->name);
        NEED(analysis, has_word(rule->attributes, name), "has no rule for its attribute '%.80s'", name);
    }
    check_inputs(analysis, rule, node);
    rule->apply(analysis, node);
}
