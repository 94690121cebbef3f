/* The safetensors format: the length of a header, the header in JSON, then the tensors' bytes. */
#pragma once

#include "client/files/array.h"
#include "client/files/input.h"

#include <jansson.h>
#include <stdio.h>

/* True if the file starts as one does. */
bool safetensors_recognise(FILE *file);

/*
 * Gives the entry of each of the header's tensors, by name and checked against the file's size. It
 * adds the header's metadata to the object `metadata`.
 */
bool safetensors_read_header(FILE *file, int64_t bytes, json_t *metadata, json_t **tensors,
                             struct error *error);

/* These describe an entry, and give zero for NULL. */
const char *entry_type(const json_t *entry); /* as the file spells it */
bsk_dtype entry_dtype(const json_t *entry);  /* none if it cannot be read */
size_t entry_rank(const json_t *entry);
int64_t entry_length(const json_t *entry, size_t axis);
int64_t entry_bytes(const json_t *entry);

/*
 * An entry's tensor. A scalar is a vector of one. free() takes the array's data. It reads through
 * the file's descriptor, so several threads may share the file.
 */
bool safetensors_read(FILE *file, const json_t *entry, bsk_tensor *array, struct error *error);

/* Likewise, `count` of its bytes from the `first` on, whatever its type. */
bool safetensors_read_bytes(FILE *file, const json_t *entry, int64_t first, int64_t count, char *to,
                            struct error *error);

/* An entry for a new header. Its data starts `offset` bytes after the header. */
json_t *entry_create(const char *type, json_t *shape, int64_t offset, int64_t bytes);

/* A new file in memory: the header, and then room for `data_bytes`. */
bool safetensors_start(const json_t *header, int64_t data_bytes, struct contents *contents,
                       struct error *error);

/* A file of one contiguous tensor. */
bool safetensors_write(const char *path, const char *name, const bsk_tensor *array,
                       struct error *error);
