/* The safetensors format: the length of a header, the header in JSON, then the tensors' bytes. */
#pragma once

#include "client/files/array.h"

#include <jansson.h>
#include <stdio.h>

/* True if the file starts as one does. */
bool safetensors_recognise(FILE *file);

/* Gives the header's tensors by name, checked against the file's size. */
bool safetensors_read_header(FILE *file, int64_t bytes, json_t **tensors, struct error *error);

/* One of those. A scalar is a vector of one. free() takes the array's data. */
bool safetensors_read(FILE *file, const json_t *entry, bsk_tensor *array, struct error *error);

/* A file of one contiguous tensor. */
bool safetensors_write(const char *path, const char *name, const bsk_tensor *array,
                       struct error *error);
