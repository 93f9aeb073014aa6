#include "broker/config/document.h"

#include <stdio.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

#define MAX_FILE_SIZE MIB
#define MAX_EXPANSION (16 * MIB)

/* A visit weighs this and the node's text, so that only aliases can take a file past MAX_EXPANSION. */
enum { NODE_WEIGHT = 16 };

enum { MAX_DEPTH = 32, MAX_ANCHORS = 256, MAX_KEYS = IMUX_MAX_TENSORS };

struct source {
    unsigned char *bytes;
    size_t size;
};

/* Loading */

static imux_status read_source(struct source *source, const char *path, imux_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_from_errno(error, "cannot open the config file");
    source->size = fread(source->bytes, 1, MAX_FILE_SIZE + 1, file);
    imux_status status = ferror(file) ? error_from_errno(error, "cannot read the config file") : IMUX_OK;
    fclose(file);
    if (source->size > MAX_FILE_SIZE)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected a config file of at most 1 MiB");
    return status;
}

/* libyaml takes quadratic time in the depth, and in the numbers of anchors and of tag directives. */
static imux_status check_tokens(struct document *document, yaml_parser_t *parser, imux_error *error)
{
    int depth = 0, anchors = 0;
    yaml_token_t token;
    /* libyaml's loader finds a syntax error again, or an earlier one. */
    while (yaml_parser_scan(parser, &token) && token.type != YAML_NO_TOKEN) {
        yaml_token_type_t type = token.type;
        document->line = token.start_mark.line + 1;
        yaml_token_delete(&token);
        depth += type == YAML_BLOCK_SEQUENCE_START_TOKEN || type == YAML_BLOCK_MAPPING_START_TOKEN ||
                 type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
        depth -= depth > 0 && (type == YAML_BLOCK_END_TOKEN || type == YAML_FLOW_SEQUENCE_END_TOKEN ||
                               type == YAML_FLOW_MAPPING_END_TOKEN);
        if (depth > MAX_DEPTH)
            return error_set(error, IMUX_INVALID_ARGUMENT, "nested more than %d deep", MAX_DEPTH);
        if (type == YAML_ANCHOR_TOKEN && ++anchors > MAX_ANCHORS)
            return error_set(error, IMUX_INVALID_ARGUMENT, "expected at most %d anchors", MAX_ANCHORS);
        if (type == YAML_TAG_TOKEN || type == YAML_TAG_DIRECTIVE_TOKEN)
            return error_set(error, IMUX_INVALID_ARGUMENT,
                             "tags are not supported; put a text that starts with '!' in quotes");
    }
    return IMUX_OK;
}

static size_t line_at(const yaml_parser_t *parser, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += parser->input.string.start[i] == '\n';
    return line;
}

/* An encoding error comes with an offset instead of a line. */
static size_t problem_line(const yaml_parser_t *parser)
{
    return parser->error == YAML_READER_ERROR ? line_at(parser, parser->problem_offset)
                                              : parser->problem_mark.line + 1;
}

/* Text copied from a web page has them. libyaml takes one for a letter, and stumbles further on. */
static bool point_at_no_break_space(struct document *document, const yaml_parser_t *parser)
{
    const unsigned char *start = parser->input.string.start;
    const unsigned char *found = memmem(start, (size_t)(parser->input.string.end - start), ":\u00a0", 3);
    size_t line = found ? line_at(parser, (size_t)(found - start)) : SIZE_MAX;
    if (line > document->line)
        return false;
    document->line = line;
    return true;
}

static imux_status load_next(struct document *document, yaml_parser_t *parser, yaml_document_t *yaml,
                             imux_error *error)
{
    if (yaml_parser_load(parser, yaml))
        return IMUX_OK;
    if (!parser->problem)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the config file");
    document->line = problem_line(parser);
    if (parser->error == YAML_SCANNER_ERROR && parser->buffer.pointer[0] == '\t')
        return error_set(error, IMUX_INVALID_ARGUMENT, "invalid YAML: found a tab; indent with spaces");
    if (point_at_no_break_space(document, parser))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "invalid YAML: found a no-break space after a colon; type an ordinary space");
    if (!parser->context)
        return error_set(error, IMUX_INVALID_ARGUMENT, "invalid YAML: %s", parser->problem);
    return error_set(error, IMUX_INVALID_ARGUMENT, "invalid YAML: %s (line %zu): %s", parser->context,
                     parser->context_mark.line + 1, parser->problem);
}

static imux_status load_only_document(struct document *document, yaml_parser_t *parser, imux_error *error)
{
    yaml_document_t second;
    TRY(load_next(document, parser, &document->yaml, error));
    TRY(load_next(document, parser, &second, error));
    bool has_second = yaml_document_get_root_node(&second) != NULL;
    document->line = has_second ? second.start_mark.line + 1 : 0;
    yaml_document_delete(&second);
    if (has_second)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected one YAML document, found a second");
    return IMUX_OK;
}

static imux_status parse(struct document *document, const struct source *source,
                         imux_status (*pass)(struct document *, yaml_parser_t *, imux_error *),
                         imux_error *error)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_from_errno(error, "cannot create a YAML parser");
    yaml_parser_set_input_string(&parser, source->bytes, source->size);
    imux_status status = pass(document, &parser, error);
    yaml_parser_delete(&parser);
    return status;
}

imux_status document_parse(struct document *document, const char *text, size_t size, imux_error *error)
{
    const struct source source = {(unsigned char *)text, size};
    TRY(parse(document, &source, check_tokens, error));
    return parse(document, &source, load_only_document, error);
}

imux_status document_load(struct document *document, const char *path, imux_error *error)
{
    struct source source = {.bytes = malloc(MAX_FILE_SIZE + 1)};
    if (!source.bytes)
        return error_from_errno(error, "cannot read the config file");
    imux_status status = read_source(&source, path, error);
    if (status == IMUX_OK)
        status = document_parse(document, (const char *)source.bytes, source.size, error);
    free(source.bytes);
    return status;
}

void document_destroy(struct document *document)
{
    yaml_document_delete(&document->yaml);
}

/* Walking */

node_id document_root(struct document *document)
{
    return yaml_document_get_root_node(&document->yaml) ? 1 : 0;
}

bool document_is_list(struct document *document, node_id node)
{
    const yaml_node_t *found = yaml_document_get_node(&document->yaml, node);
    return found && found->type == YAML_SEQUENCE_NODE;
}

void document_point_at(struct document *document, node_id node)
{
    const yaml_node_t *found = yaml_document_get_node(&document->yaml, node);
    if (found)
        document->line = found->start_mark.line + 1;
}

static const char *scalar_text(const yaml_node_t *node)
{
    return (const char *)node->data.scalar.value;
}

static bool is_null(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;
    const char *text = scalar_text(node);
    return !text[0] || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

static const char *const type_names[] = {
    [YAML_SCALAR_NODE] = "a single value",
    [YAML_SEQUENCE_NODE] = "a list",
    [YAML_MAPPING_NODE] = "a mapping of keys to values",
};

/* `*found` is a node of this type, or NULL for a null. */
static imux_status visit(struct document *document, node_id id, yaml_node_type_t type,
                         const yaml_node_t **found, imux_error *error)
{
    document_point_at(document, id);
    const yaml_node_t *node = yaml_document_get_node(&document->yaml, id);
    *found = node && !is_null(node) ? node : NULL;
    if (!*found)
        return IMUX_OK;
    bool is_scalar = node->type == YAML_SCALAR_NODE;
    document->expanded += NODE_WEIGHT + (is_scalar ? node->data.scalar.length : 0);
    if (document->expanded > MAX_EXPANSION)
        return error_set(error, IMUX_INVALID_ARGUMENT, "aliases expand the file to more than 16 MiB");
    if (node->type == type)
        return IMUX_OK;
    if (is_scalar)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected %s, got '%.60s'", type_names[type],
                         scalar_text(node));
    return error_set(error, IMUX_INVALID_ARGUMENT, "expected %s, got %s", type_names[type],
                     type_names[node->type]);
}

imux_status document_text(struct document *document, node_id node, const char **text, imux_error *error)
{
    const yaml_node_t *scalar;
    TRY(visit(document, node, YAML_SCALAR_NODE, &scalar, error));
    if (!scalar)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected a value, got nothing");
    *text = scalar_text(scalar);
    if (strlen(*text) != scalar->data.scalar.length)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected text without a NUL character");
    return IMUX_OK;
}

imux_status document_list(struct document *document, node_id node, const node_id **items, size_t *count,
                          imux_error *error)
{
    const yaml_node_t *list;
    TRY(visit(document, node, YAML_SEQUENCE_NODE, &list, error));
    *items = list ? list->data.sequence.items.start : NULL;
    *count = list ? (size_t)(list->data.sequence.items.top - *items) : 0;
    return IMUX_OK;
}

static imux_status check_key(struct document *document, const yaml_node_pair_t *pairs, size_t index,
                             imux_error *error)
{
    const char *key;
    TRY(document_text(document, pairs[index].key, &key, error));
    for (size_t i = 0; i < index; i++) {
        const yaml_node_t *earlier = yaml_document_get_node(&document->yaml, pairs[i].key);
        if (strcmp(scalar_text(earlier), key) == 0)
            return error_set(error, IMUX_INVALID_ARGUMENT, "duplicate key '%.60s', first given on line %zu",
                             key, earlier->start_mark.line + 1);
    }
    return IMUX_OK;
}

imux_status document_mapping(struct document *document, node_id node, const yaml_node_pair_t **pairs,
                             size_t *count, imux_error *error)
{
    const yaml_node_t *mapping;
    TRY(visit(document, node, YAML_MAPPING_NODE, &mapping, error));
    *pairs = mapping ? mapping->data.mapping.pairs.start : NULL;
    *count = mapping ? (size_t)(mapping->data.mapping.pairs.top - *pairs) : 0;
    if (*count > MAX_KEYS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected at most %d keys, got %zu", MAX_KEYS, *count);
    for (size_t i = 0; i < *count; i++)
        TRY(check_key(document, *pairs, i, error));
    return IMUX_OK;
}

node_id document_section(struct document *document, const char *key)
{
    const yaml_node_t *root = yaml_document_get_root_node(&document->yaml);
    if (!root || root->type != YAML_MAPPING_NODE)
        return 0;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < root->data.mapping.pairs.top;
         pair++)
        if (strcmp(scalar_text(yaml_document_get_node(&document->yaml, pair->key)), key) == 0)
            return pair->value;
    return 0;
}
