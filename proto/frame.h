/*
 * Messages and descriptors on a Unix stream socket.
 *
 * A frame is an 8-byte header and one protobuf message. The header holds, little-endian: the
 * magic number (16 bits), how many descriptors travel with the frame's first byte (16), and the
 * message's size (32). Nothing here blocks or raises SIGPIPE.
 */
#pragma once

#include "base/error.h"

#include <protobuf-c/protobuf-c.h>

enum {
    FRAME_MAGIC = 0x6B62, /* "bk" */
    FRAME_HEADER_BYTES = 8,
    FRAME_MAX_BYTES = 1 << 20,
    FRAME_MAX_FDS = 16,
};

struct frame_fds {
    int fd[FRAME_MAX_FDS];
    size_t count;
};

/* Closes those that nobody has taken. To take one, replace it with -1. */
void frame_fds_close(struct frame_fds *fds);

struct frame {
    const uint8_t *message; /* valid until the reader's next use */
    size_t size;
    struct frame_fds fds; /* the caller's to close */
};

struct frame_bytes {
    uint8_t *data;
    size_t start, end, capacity;
};

/* All zeros is an empty reader or writer. */
struct frame_reader {
    struct frame_bytes bytes;
    struct frame_fds fds;
};

struct frame_writer {
    struct frame_bytes bytes;
};

enum frame_result {
    FRAME_DONE,   /* a frame was read, or all were written */
    FRAME_AGAIN,  /* poll the socket, then call again */
    FRAME_CLOSED, /* the peer has gone, between frames */
    FRAME_FAILED, /* the stream is of no more use */
};

enum frame_result frame_read(struct frame_reader *reader, int socket, struct frame *frame,
                             struct error *error);
void frame_reader_free(struct frame_reader *reader);

bool frame_append(struct frame_writer *writer, const ProtobufCMessage *message, size_t fd_count,
                  struct error *error);

/* `fds`, if not NULL, go with the first byte written; its count then drops to 0. */
enum frame_result frame_flush(struct frame_writer *writer, int socket, struct frame_fds *fds,
                              struct error *error);

static inline size_t frame_backlog(const struct frame_writer *writer) {
    return writer->bytes.end - writer->bytes.start;
}

void frame_writer_free(struct frame_writer *writer);
