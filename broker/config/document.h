/* One YAML document, loaded and walked within bounds. It knows the line that an error is about. */
#pragma once

#include <yaml.h>

#include "shared/abi/public_types.h"

/* Starts zeroed. */
struct document {
    yaml_document_t yaml;
    size_t line;     /* of the node last visited, or of a syntax error; 0 if neither */
    size_t expanded; /* the weight of all the visits so far */
};

/* A node's number. 0 is a node that was left out, which reads as an empty list or mapping. */
typedef int node_id;

/* Call document_destroy whatever these return. */
imux_status document_load(struct document *document, const char *path, imux_error *error);
imux_status document_parse(struct document *document, const char *text, size_t size, imux_error *error);
void document_destroy(struct document *document);

node_id document_root(struct document *document);

/* The value of a key of the root, which document_mapping has accepted. */
node_id document_section(struct document *document, const char *key);

bool document_is_list(struct document *document, node_id node);

/* Makes the next error be about `node`. */
void document_point_at(struct document *document, node_id node);

/* Each of these refuses another type of node. What it gives lasts until document_destroy. */
imux_status document_text(struct document *document, node_id node, const char **text, imux_error *error);

/* `*items` is NULL for a null, but not for []. */
imux_status document_list(struct document *document, node_id node, const node_id **items, size_t *count,
                          imux_error *error);

/* The keys are distinct texts, and at most IMUX_MAX_TENSORS. */
imux_status document_mapping(struct document *document, node_id node, const yaml_node_pair_t **pairs,
                             size_t *count, imux_error *error);
