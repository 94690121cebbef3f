/* Opens the files that a user names. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

/* For reading, with its size. It refuses a Git LFS pointer. */
bool open_regular_file(const char *path, FILE **file, int64_t *bytes, struct error *error);

/* Likewise, for a file of a folder. */
bool open_in_folder(const char *folder, const char *name, FILE **file, int64_t *bytes,
                    struct error *error);

/* True unless nothing in the folder has this name. A broken link is an error, not an absence. */
bool folder_has(const char *folder, const char *name);

/* All the bytes of one of a model's files. free() takes the data. */
struct contents {
    char *data;
    size_t bytes;
};

/* It refuses more than a model's file may have. */
bool contents_create(int64_t bytes, struct contents *contents, struct error *error);

/* From the whole of a file of this size, which it closes. */
bool contents_read(FILE *file, int64_t bytes, struct contents *contents, struct error *error);

/* Of UTF-8's, or 0 if the text does not start with it. */
size_t byte_order_mark_length(const char *text);

/* An object, as Python's json module writes one, from the whole of a file of this size. */
bool parse_json_object(FILE *file, size_t bytes, json_t **object, struct error *error);

/* Likewise, from a file of a folder. If there is no such file, `object` gets NULL. */
bool read_json_object(const char *folder, const char *name, json_t **object, struct error *error);
