/* libnccl-net.so, which NCCL looks for on the library path. The plug-in itself is a part of the client, in
 * src/client/nccl, and this only passes the calls on. */
#include "nccl/interface.h"

#include <dlfcn.h>

static const struct nccl_network *client;

/* Under any other driver there is no adapter, and NCCL goes on to its own transports. */
static enum nccl_result start(nccl_logger *logger)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return NCCL_SUCCESS;
    int (*get_table)(const struct nccl_network **table, const void *id) = dlsym(driver, "cuGetExportTable");
    const struct nccl_network *table = NULL;
    if (get_table && get_table(&table, NCCL_NETWORK_TABLE) == 0)
        client = table;
    dlclose(driver);
    return client ? client->start(logger) : NCCL_SUCCESS;
}

static enum nccl_result count_adapters(int *count)
{
    *count = 0;
    return client ? client->count_adapters(count) : NCCL_SUCCESS;
}

/* NCCL may ask this even if there is none. */
static enum nccl_result describe_adapter(int adapter, struct nccl_adapter *out)
{
    return client ? client->describe_adapter(adapter, out) : NCCL_SYSTEM_ERROR;
}

static enum nccl_result listen(int adapter, void *handle, void **listener)
{
    return client->listen(adapter, handle, listener);
}

static enum nccl_result connect(int adapter, void *handle, void **sender)
{
    return client->connect(adapter, handle, sender);
}

static enum nccl_result accept(void *listener, void **receiver)
{
    return client->accept(listener, receiver);
}

static enum nccl_result add_buffer(void *end, void *address, int size, int memory_kind, void **buffer)
{
    return client->add_buffer(end, address, size, memory_kind, buffer);
}

static enum nccl_result remove_buffer(void *end, void *buffer)
{
    return client->remove_buffer(end, buffer);
}

static enum nccl_result send(void *sender, void *address, int size, int tag, void *buffer, void **request)
{
    return client->send(sender, address, size, tag, buffer, request);
}

static enum nccl_result receive(void *receiver, int parts, void **addresses, int *sizes, int *tags, void **buffers,
                                void **request)
{
    return client->receive(receiver, parts, addresses, sizes, tags, buffers, request);
}

static enum nccl_result flush(void *receiver, int parts, void **addresses, int *sizes, void **buffers, void **request)
{
    return client->flush(receiver, parts, addresses, sizes, buffers, request);
}

static enum nccl_result test(void *request, int *done, int *size)
{
    return client->test(request, done, size);
}

static enum nccl_result close_sender(void *sender)
{
    return client->close_sender(sender);
}

static enum nccl_result close_receiver(void *receiver)
{
    return client->close_receiver(receiver);
}

static enum nccl_result close_listener(void *listener)
{
    return client->close_listener(listener);
}

__attribute__((visibility("default"))) const struct nccl_network ncclNetPlugin_v6 = {
    .name = "Yonder",
    .start = start,
    .count_adapters = count_adapters,
    .describe_adapter = describe_adapter,
    .listen = listen,
    .connect = connect,
    .accept = accept,
    .add_buffer = add_buffer,
    .remove_buffer = remove_buffer,
    .send = send,
    .receive = receive,
    .flush = flush,
    .test = test,
    .close_sender = close_sender,
    .close_receiver = close_receiver,
    .close_listener = close_listener,
};
