/* A gRPC server on a Unix socket, for unary calls without compression. Each connection and each call has a thread. */
#pragma once

#include "base/buffer.h"

enum grpc_status {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
};

enum { GRPC_MOST_BYTES = 1 << 20 };

struct grpc_method {
    const char *path; /* "/package.Service/Method"; null ends a table */
    /* Adds the encoded answer to the end of `answer`. It may block. */
    enum grpc_status (*call)(const uint8_t *question, size_t size, struct buffer *answer);
};

/* Replaces any socket at `path`, and serves it for as long as the process lives. Logs a failure. */
int grpc_serve(const char *path, const struct grpc_method *methods);

/* Serves one connection, and returns when it has ended and its calls have. Closes `fd`. */
void grpc_serve_connection(int fd, const struct grpc_method *methods);
