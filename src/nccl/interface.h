/* What NCCL asks of a network plug-in, in version 6 of that interface. NCCL 2.13 to 2.32 all load it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum nccl_result {
    NCCL_SUCCESS = 0,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6,
};

enum { NCCL_HANDLE_SIZE = 128, NCCL_HOST_MEMORY = 1, NCCL_WARNING = 2 };

typedef void nccl_logger(int level, unsigned long topics, const char *file, int line, const char *format, ...);

struct nccl_adapter {
    const char *name, *pci_path;
    uint64_t id;
    int memory_kinds;
    int megabits_a_second;
    int port;
    float latency_us;
    int most_connections;
    int most_parts; /* of one receive */
};

/* None of these may wait for another rank. One that is not ready returns success and a null object, and is called
 * again.
 */
struct nccl_network {
    const char *name;
    /* NCCL 2.28 crashes if this fails. A plug-in that is of no use must count no adapter instead. */
    enum nccl_result (*start)(nccl_logger *logger);
    enum nccl_result (*count_adapters)(int *count);
    enum nccl_result (*describe_adapter)(int adapter, struct nccl_adapter *out);
    /* NCCL takes the handle to the rank that is to connect. */
    enum nccl_result (*listen)(int adapter, void *handle, void **listener);
    enum nccl_result (*connect)(int adapter, void *handle, void **sender);
    enum nccl_result (*accept)(void *listener, void **receiver);
    enum nccl_result (*add_buffer)(void *end, void *address, int size, int memory_kind, void **buffer);
    void *add_dma_buffer; /* null, since only host memory is offered */
    enum nccl_result (*remove_buffer)(void *end, void *buffer);
    enum nccl_result (*send)(void *sender, void *address, int size, int tag, void *buffer, void **request);
    enum nccl_result (*receive)(void *receiver, int parts, void **addresses, int *sizes, int *tags, void **buffers,
                                void **request);
    /* Only for device memory. */
    enum nccl_result (*flush)(void *receiver, int parts, void **addresses, int *sizes, void **buffers, void **request);
    /* A request ends when this has said that it is done. `size` may be null. */
    enum nccl_result (*test)(void *request, int *done, int *size);
    enum nccl_result (*close_sender)(void *sender);
    enum nccl_result (*close_receiver)(void *receiver);
    enum nccl_result (*close_listener)(void *listener);
};

/* The 16 bytes for which the client's cuGetExportTable gives its struct nccl_network. */
#define NCCL_NETWORK_TABLE "yonder nccl net6"
