// The runner of a program of cases. Usage: PROGRAM [--share] [CASE...]
//
// Each case prints "ok NAME", "skip NAME: why" or "FAIL NAME: why", and runs in a process of its own. With --share,
// cases that pass share one, since a GPU is slow to make a context.
//
// EXPECT states what CUDA's documentation promises. SHOW prints what it leaves open, for comparison with the output of
// the same program on the local driver.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

enum Need {
    ALONE = 1,  // it breaks or ends its process, or needs one that has not used CUDA
    GPU = 2,    // the CPU device lacks the feature
    REMOTE = 4, // NVIDIA's driver may crash or hang on it, or allows what Yonder refuses
    HELPER = 8, // another case starts it as a second process
};

struct Case {
    const char *name;
    void (*body)();
    int needs;
};

static std::vector<Case> cases;
static const char *current;
constexpr int CASE_SECONDS = 20, EXIT_FAILED = 1;

#define CASE_THAT(needs, name)                                                                                         \
    static void name();                                                                                                \
    static int name##_added = (cases.push_back({#name, name, needs}), 0);                                              \
    static void name()
#define CASE(name) CASE_THAT(0, name)

#define EXPECT(...) expect(__VA_ARGS__, #__VA_ARGS__, __LINE__)
#define EQUAL(actual, expected) expect_equal((long long)(actual), (long long)(expected), #actual, __LINE__)
#define OK(...) expect_equal((long long)(__VA_ARGS__), 0, #__VA_ARGS__, __LINE__)
#define SHOW(...) printf("  %s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))

static inline void expect(bool holds, const char *text, int line)
{
    if (holds)
        return;
    printf("FAIL %s: line %d: %s\n", current, line, text);
    fflush(stdout);
    _exit(EXIT_FAILED);
}

static inline void expect_equal(long long actual, long long expected, const char *text, int line)
{
    if (actual == expected)
        return;
    char message[400];
    snprintf(message, sizeof message, "%.300s is %lld, not %lld", text, actual, expected);
    expect(false, message, line);
}

#include "tools.h"

static bool runs_here(const Case &c)
{
    if (c.needs & REMOTE && !getenv("YONDER_SERVERS"))
        return false;
    if (!(c.needs & GPU))
        return true;
    char name[256];
    OK(cuInit(0));
    OK(cuDeviceGetName(name, sizeof name, 0));
    return !strstr(name, "CPU device");
}

// `next` is in memory that the parent shares, and names the running case until it has passed.
static void run_cases(const std::vector<Case> &chosen, volatile size_t *next, bool share)
{
    for (;;) {
        const Case &c = chosen[*next];
        current = c.name;
        alarm(CASE_SECONDS);
        bool runs = runs_here(c);
        if (runs)
            c.body();
        const char *remark = c.needs & REMOTE ? ": remote only" : runs ? "" : ": needs a GPU";
        printf("%s %s%s\n", runs ? "ok" : "skip", c.name, remark);
        if (++*next == chosen.size() || !share || (c.needs | chosen[*next].needs) & ALONE)
            exit(0);
        cudaGetLastError();
    }
}

int main(int argc, char **argv)
{
    setvbuf(stdout, nullptr, _IOLBF, 0);
    bool share = argc > 1 && !strcmp(argv[1], "--share");
    std::vector<Case> chosen;
    for (const Case &c : cases) {
        bool wanted = argc == 1 + share && !(c.needs & HELPER);
        for (int i = 1 + share; i < argc; i++)
            wanted |= !strcmp(argv[i], c.name);
        if (wanted)
            chosen.push_back(c);
    }
    auto next = (volatile size_t *)mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int failed = 0;
    while (*next < chosen.size()) {
        size_t first = *next;
        pid_t child = fork();
        if (child == 0)
            run_cases(chosen, next, share);
        int status;
        waitpid(child, &status, 0);
        if (status == 0 && *next > first)
            continue;
        failed++;
        // A process may also fail on its way out, after its last case.
        bool at_exit = *next == chosen.size() ||
                       (*next > first && (!share || (chosen[*next - 1].needs | chosen[*next].needs) & ALONE));
        const char *name = chosen[at_exit ? *next - 1 : (*next)++].name;
        if (WIFSIGNALED(status))
            printf("FAIL %s: %s%s\n", name, strsignal(WTERMSIG(status)), at_exit ? " at exit" : "");
        else if (at_exit || WEXITSTATUS(status) != EXIT_FAILED)
            printf("FAIL %s: exit status %d\n", name, WEXITSTATUS(status));
    }
    printf("%zu cases, %d failed\n", chosen.size(), failed);
    return failed || chosen.empty();
}
