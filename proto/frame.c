#include "proto/frame.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SMALLEST_BUFFER = 4096 };

struct header {
    uint16_t magic, fd_count;
    uint32_t size;
};
static_assert(sizeof(struct header) == FRAME_HEADER_BYTES, "the header has no padding");

union control {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(FRAME_MAX_FDS * sizeof(int))];
};

void frame_fds_close(struct frame_fds *fds) {
    for (size_t i = 0; i < fds->count; i++)
        if (fds->fd[i] >= 0)
            close(fds->fd[i]);
    fds->count = 0;
}

/* Makes room for `more` bytes at the end. */
static bool reserve(struct frame_bytes *bytes, size_t more, struct error *error) {
    if (bytes->capacity - bytes->end >= more)
        return true;
    size_t held = bytes->end - bytes->start;
    size_t capacity = 2 * held + more + SMALLEST_BUFFER;
    uint8_t *data = malloc(capacity);
    if (!data)
        return fail_no_memory(error);
    if (held)
        memcpy(data, bytes->data + bytes->start, held);
    free(bytes->data);
    *bytes = (struct frame_bytes){.data = data, .end = held, .capacity = capacity};
    return true;
}

static void consume(struct frame_bytes *bytes, size_t count) {
    bytes->start += count;
    if (bytes->start == bytes->end)
        bytes->start = bytes->end = 0;
}

static enum frame_result result_of_errno(const char *action, struct error *error) {
    if (errno == EAGAIN || errno == EINTR)
        return FRAME_AGAIN;
    if (errno == EPIPE || errno == ECONNRESET)
        return FRAME_CLOSED;
    error_set_errno(error, "cannot %s the socket", action);
    return FRAME_FAILED;
}

static bool collect_fds(struct frame_fds *fds, struct msghdr *message, struct error *error) {
    bool lost = message->msg_flags & MSG_CTRUNC;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; at < part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            if (fds->count < FRAME_MAX_FDS) {
                fds->fd[fds->count++] = fd;
            } else {
                close(fd);
                lost = true;
            }
        }
    }
    return !lost || fail(error, BSK_PROTOCOL,
                         "descriptors were lost: a frame carries at most %d, and the receiver "
                         "needs room for them",
                         FRAME_MAX_FDS);
}

/*
 * Reads until the reader holds `total` bytes, and never past them: descriptors then belong to
 * the frame that they arrive in, and poll() tells the truth about what is left.
 */
static enum frame_result fill(struct frame_reader *reader, int socket, size_t total,
                              struct error *error) {
    struct frame_bytes *bytes = &reader->bytes;
    if (bytes->end >= total)
        return FRAME_DONE;
    if (!reserve(bytes, total - bytes->end, error))
        return FRAME_FAILED;
    union control control;
    struct iovec space = {bytes->data + bytes->end, total - bytes->end};
    struct msghdr message = {.msg_iov = &space,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count < 0)
        return result_of_errno("read", error);
    if (!collect_fds(&reader->fds, &message, error))
        return FRAME_FAILED;
    if (count == 0 && bytes->end == 0)
        return FRAME_CLOSED;
    if (count == 0) {
        error_set(error, BSK_PROTOCOL, "a frame was cut off after %zu of %zu bytes", bytes->end,
                  total);
        return FRAME_FAILED;
    }
    bytes->end += (size_t)count;
    return bytes->end == total ? FRAME_DONE : FRAME_AGAIN;
}

static bool parse_header(const uint8_t *bytes, struct header *header, struct error *error) {
    memcpy(header, bytes, sizeof *header);
    header->fd_count = le16toh(header->fd_count);
    header->size = le32toh(header->size);
    if (le16toh(header->magic) != FRAME_MAGIC)
        return fail(error, BSK_PROTOCOL, "not a bsk frame: it starts with bytes %02x %02x",
                    bytes[0], bytes[1]);
    if (header->size > FRAME_MAX_BYTES)
        return fail(error, BSK_PROTOCOL, "a frame of %u bytes is over the limit of %d",
                    header->size, FRAME_MAX_BYTES);
    return true;
}

enum frame_result frame_read(struct frame_reader *reader, int socket, struct frame *frame,
                             struct error *error) {
    struct header header;
    enum frame_result result = fill(reader, socket, sizeof header, error);
    if (result != FRAME_DONE)
        return result;
    if (!parse_header(reader->bytes.data, &header, error))
        return FRAME_FAILED;
    result = fill(reader, socket, sizeof header + header.size, error);
    if (result != FRAME_DONE)
        return result;
    if (reader->fds.count != header.fd_count) {
        error_set(error, BSK_PROTOCOL, "a frame announced %u descriptors and carried %zu",
                  header.fd_count, reader->fds.count);
        return FRAME_FAILED;
    }
    *frame = (struct frame){reader->bytes.data + sizeof header, header.size, reader->fds};
    reader->fds.count = 0;
    consume(&reader->bytes, sizeof header + header.size);
    return FRAME_DONE;
}

void frame_reader_free(struct frame_reader *reader) {
    frame_fds_close(&reader->fds);
    free(reader->bytes.data);
    *reader = (struct frame_reader){0};
}

bool frame_append(struct frame_writer *writer, const ProtobufCMessage *message, size_t fd_count,
                  struct error *error) {
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > FRAME_MAX_BYTES)
        return fail(error, BSK_LIMIT, "a message of %zu bytes is over the limit of %d", size,
                    FRAME_MAX_BYTES);
    struct header header = {htole16(FRAME_MAGIC), htole16((uint16_t)fd_count),
                            htole32((uint32_t)size)};
    struct frame_bytes *bytes = &writer->bytes;
    if (!reserve(bytes, sizeof header + size, error))
        return false;
    memcpy(bytes->data + bytes->end, &header, sizeof header);
    protobuf_c_message_pack(message, bytes->data + bytes->end + sizeof header);
    bytes->end += sizeof header + size;
    return true;
}

enum frame_result frame_flush(struct frame_writer *writer, int socket, struct frame_fds *fds,
                              struct error *error) {
    while (frame_backlog(writer)) {
        union control control = {0};
        struct iovec data = {writer->bytes.data + writer->bytes.start, frame_backlog(writer)};
        struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
        if (fds && fds->count) {
            size_t size = fds->count * sizeof(int);
            control.align = (struct cmsghdr){
                .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
            memcpy(control.bytes + CMSG_LEN(0), fds->fd, size);
            message.msg_control = &control;
            message.msg_controllen = CMSG_SPACE(size);
        }
        ssize_t count = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0)
            return result_of_errno("write to", error);
        if (fds)
            fds->count = 0;
        consume(&writer->bytes, (size_t)count);
    }
    return FRAME_DONE;
}

void frame_writer_free(struct frame_writer *writer) {
    free(writer->bytes.data);
    *writer = (struct frame_writer){0};
}
