// Work of each kind that a profile shows. Usage: profiled SCENE
#include "measure.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int *device;

namespace demo
{
template <typename T> __global__ void add(T *p, T v)
{
    if (blockIdx.x + threadIdx.x == 0)
        *p += v;
}
} // namespace demo

extern "C" __global__ void linger(long long nanoseconds)
{
    long long start, time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    while (time - start < nanoseconds);
}

static void launch(int count, cudaStream_t stream = nullptr)
{
    for (int i = 0; i < count; i++)
        demo::add<<<2, 3, 0, stream>>>(device, 1);
}

static int total()
{
    int value;
    OK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

template <typename Body> static pthread_t in_thread(Body body)
{
    pthread_t thread;
    OK(pthread_create(
        &thread, nullptr, [](void *own) -> void * { return (*(Body *)own)(), nullptr; }, new Body(body)));
    return thread;
}

static void start()
{
    OK(cudaMalloc(&device, 8 << 20));
    OK(cudaMemset(device, 0, 64));
}

static void ranges()
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    REQUIRE(nvtxDomainRangePushEx(domain, &event) == 0);
    REQUIRE(nvtxRangePushW(L"wide \u00e9\u4e16\U0001f600") == 0);
    nvtxMarkA("\"},{\\ \x1b[2J\xff\n");
    REQUIRE(nvtxRangePop() == 0 && nvtxRangePop() < 0 && nvtxDomainRangePop(domain) == 0);
    nvtxRangeId_t span = nvtxRangeStartA("across threads");
    pthread_join(in_thread([span] { nvtxRangeEnd(span); }), nullptr);
}

static void everything()
{
    start();
    ranges();
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    nvtxRangePushA("step");
    launch(5);
    pthread_join(in_thread([stream] { launch(3, stream); }), nullptr);
    linger<<<1, 1, 0, stream>>>(20000000);
    OK(cudaStreamSynchronize(stream));
    nvtxRangePop();

    cudaGraph_t graph;
    cudaGraphExec_t exec;
    size_t nodes;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(2, stream);
    usleep(300000); // the records are fetched meanwhile
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    OK(cudaGraphInstantiate(&exec, graph, 0));
    OK(cudaGraphLaunch(exec, stream));

    static char pageable[4 << 20];
    void *pinned;
    OK(cudaMallocHost(&pinned, 1000));
    OK(cudaMemcpy(device + 16, pageable, sizeof pageable, cudaMemcpyHostToDevice));
    OK(cudaMemcpyAsync(pinned, device, 1000, cudaMemcpyDeviceToHost, stream));
    OK(cudaMemcpyAsync(device + 1000, device, 200, cudaMemcpyDeviceToDevice, stream));
    printf("%zu nodes, total %d\n", nodes, total());
    OK(cudaDeviceReset());
}

// More than a stream's queue holds, behind a kernel that keeps them there.
static void flood()
{
    start();
    launch(1);
    linger<<<1, 1>>>(300000000);
    launch(2999);
    printf("total %d\n", total());
}

static void steps()
{
    start();
    for (int i = 0; i < 20; i++) {
        launch(2);
        OK(cudaDeviceSynchronize());
    }
}

static void forks()
{
    nvtxRangePushA("parent");
    pid_t child = fork();
    start();
    launch(child ? 2 : 7);
    total();
    nvtxRangePop();
    int status = 0;
    REQUIRE(!child || (wait(&status) == child && status == 0));
}

static void devices()
{
    for (int i = 0; i < 2; i++) {
        OK(cudaSetDevice(i));
        start();
        launch(3 + i);
        total();
    }
}

// It works until its input ends.
static void busy()
{
    start();
    bool ended = false;
    in_thread([&ended] {
        getchar();
        __atomic_store_n(&ended, true, __ATOMIC_RELAXED);
    });
    nvtxRangePushA("never popped");
    for (double since = now(); !__atomic_load_n(&ended, __ATOMIC_RELAXED);) {
        linger<<<1, 1>>>(5000000);
        OK(cudaDeviceSynchronize());
        if (since && now() - since > 1) {
            printf("busy %d\n", getpid());
            since = 0;
        }
    }
}

int main(int argc, char **argv)
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    const struct {
        const char *name;
        void (*play)();
    } scenes[] = {{"everything", everything}, {"flood", flood},     {"steps", steps},
                  {"forks", forks},           {"devices", devices}, {"busy", busy}};
    for (const auto &scene : scenes)
        if (argc == 2 && strcmp(scene.name, argv[1]) == 0)
            return scene.play(), 0;
    return 2;
}
