/* Gathers a weight's bytes into large pieces for a sink. */
#pragma once

#include "kernels/packing/sink.h"

struct writer {
    struct weight_sink *sink;
    uint8_t *buffer;
    size_t size, used;
};

/* For so many bytes in all. Free it even on failure. */
bool writer_create(struct weight_sink *sink, uint64_t bytes, struct writer *writer,
                   struct error *error);
void writer_free(struct writer *writer);

/* Where the caller is to put the next bytes, at most SINK_PIECE_BYTES of them. NULL on failure. */
uint8_t *writer_claim(struct writer *writer, size_t bytes, struct error *error);
bool writer_write(struct writer *writer, const void *from, size_t bytes, struct error *error);
bool writer_flush(struct writer *writer, struct error *error);
