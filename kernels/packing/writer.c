#include "kernels/packing/writer.h"

#include <stdlib.h>

bool writer_create(struct weight_sink *sink, uint64_t bytes, struct writer *writer,
                   struct error *error) {
    size_t size = bytes < SINK_PIECE_BYTES ? bytes : SINK_PIECE_BYTES;
    *writer = (struct writer){sink, malloc(size + 1), size};
    return writer->buffer || fail_no_memory(error);
}

void writer_free(struct writer *writer) {
    free(writer->buffer);
}

uint8_t *writer_claim(struct writer *writer, size_t bytes, struct error *error) {
    if (writer->used + bytes > writer->size && !writer_flush(writer, error))
        return NULL;
    writer->used += bytes;
    return writer->buffer + writer->used - bytes;
}

bool writer_write(struct writer *writer, const void *from, size_t bytes, struct error *error) {
    for (size_t done = 0, step; done < bytes; done += step) {
        step = bytes - done < writer->size ? bytes - done : writer->size;
        uint8_t *to = writer_claim(writer, step, error);
        if (!to)
            return false;
        memcpy(to, (const char *)from + done, step);
    }
    return true;
}

bool writer_flush(struct writer *writer, struct error *error) {
    size_t used = writer->used;
    writer->used = 0;
    return !used || writer->sink->write(writer->sink, writer->buffer, used, error);
}
