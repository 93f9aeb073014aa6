#include "tools/gateway/protocol/quoting.h"

const char *quoting_skip(const char *quote, const char *end)
{
    for (const char *next = quote + 1; next < end; next++) {
        if (*next == '"')
            return next + 1;
        next += *next == '\\' && next + 1 < end;
    }
    return NULL;
}

static bool is_plain(struct span text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = text.data[i];
        if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\')
            return false;
    }
    return true;
}

static void deliver(struct span text, char *to, size_t *length)
{
    *length = text.size;
    if (to)
        memcpy(to, text.data, text.size);
}

bool quoting_read(struct span quoted, char *to, size_t *length)
{
    struct span inside = {quoted.data + 1, quoted.size - 2};
    if (is_plain(inside)) {
        deliver(inside, to, length);
        return true;
    }
    json_t *string = json_loadb(quoted.data, quoted.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!string)
        return false;
    deliver((struct span){json_string_value(string), json_string_length(string)}, to, length);
    json_decref(string);
    return true;
}

static int add_piece(const char *piece, size_t size, void *out)
{
    bytes_add(out, piece, size);
    return 0;
}

bool quoting_write(struct bytes *out, struct span text)
{
    if (is_plain(text)) {
        bytes_add_text(out, "\"");
        bytes_add(out, text.data, text.size);
        bytes_add_text(out, "\"");
        return true;
    }
    return quoting_write_document(out, json_stringn(text.data, text.size));
}

bool quoting_write_document(struct bytes *out, json_t *document)
{
    bool is_written = json_dump_callback(document, add_piece, out, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
    json_decref(document);
    return is_written;
}
