// PageRank and breadth-first search over a graph whose edges are in shards, after GraphReduce. An ordinary CUDA
// program: it knows nothing of Yonder. Ranks are integers, so the host's results must be the device's exactly. Usage:
// graph [MIB [ROUNDS]], where the edges take MIB mebibytes.
//
// Each round visits only the shards with a vertex that has changed. The last quarter of the vertices have no edge
// leading to them, so their shards fall idle early, and the rest are the part that is used most.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

constexpr unsigned DEGREE = 64, SHARDS = 64, BLOCK = 256, UNREACHED = UINT32_MAX;
constexpr unsigned long long FIRST_RANK = 1 << 20, JUMP = FIRST_RANK * 15 / 100;

using Rank = unsigned long long;

#define OK(call) require_success(call, #call)

static void require_success(cudaError_t result, const char *call)
{
    if (result == cudaSuccess)
        return;
    fprintf(stderr, "graph: %s: %s\n", call, cudaGetErrorString(result));
    exit(1);
}

// ---- The graph, which both sides compute from the numbers of its edges

// Low numbers are likelier, as a few pages have most links.
__host__ __device__ static unsigned target_of(uint64_t edge, unsigned vertices)
{
    uint64_t mixed = (edge + 1) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 29) * 0xd6e8feb86659fd93;
    uint64_t fraction = (mixed >> 32) * (mixed >> 32) >> 32;
    return fraction * (vertices / 4 * 3) >> 32;
}

__host__ __device__ static Rank part_of(Rank rank)
{
    return rank * 85 / 100 / DEGREE;
}

// The edges that leave the vertices from `first` on.
struct Shard {
    unsigned *targets, first, count;
};

// ---- Kernels, with a thread for each edge or each vertex

__device__ static size_t own_index()
{
    return blockIdx.x * size_t(blockDim.x) + threadIdx.x;
}

__global__ void generate(Shard shard, unsigned vertices)
{
    if (own_index() < size_t(shard.count) * DEGREE)
        shard.targets[own_index()] = target_of(uint64_t(shard.first) * DEGREE + own_index(), vertices);
}

// A vertex sends only the change in what it gives, so one that has not changed sends nothing. Unsigned sums wrap, which
// makes a fall come out right.
__global__ void scatter(Shard shard, const Rank *changes, Rank *received)
{
    if (own_index() < size_t(shard.count) * DEGREE && changes[shard.first + own_index() / DEGREE])
        atomicAdd(&received[shard.targets[own_index()]], changes[shard.first + own_index() / DEGREE]);
}

__global__ void update(unsigned vertices, bool is_first, const Rank *received, Rank *ranks, Rank *changes, int *active)
{
    size_t vertex = own_index();
    if (vertex >= vertices)
        return;
    Rank rank = is_first ? FIRST_RANK : JUMP + received[vertex];
    changes[vertex] = part_of(rank) - part_of(ranks[vertex]);
    ranks[vertex] = rank;
    if (changes[vertex])
        atomicOr(&active[vertex / (vertices / SHARDS)], 1);
}

__global__ void expand(Shard shard, unsigned level, unsigned *levels, int *active)
{
    if (own_index() >= size_t(shard.count) * DEGREE || levels[shard.first + own_index() / DEGREE] != level)
        return;
    unsigned target = shard.targets[own_index()];
    if (atomicCAS(&levels[target], UNREACHED, level + 1) == UNREACHED)
        atomicOr(&active[target / shard.count], 1);
}

// ---- On the device

template <class T> static T *allocate(size_t count, int byte)
{
    T *array;
    OK(cudaMalloc(&array, count * sizeof(T)));
    OK(cudaMemset(array, byte, count * sizeof(T)));
    return array;
}

template <class T> static std::vector<T> fetch(const T *array, size_t count)
{
    std::vector<T> copy(count);
    OK(cudaGetLastError());
    OK(cudaMemcpy(copy.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost));
    return copy;
}

static unsigned blocks_for(size_t threads)
{
    return (threads + BLOCK - 1) / BLOCK;
}

struct Graph {
    unsigned vertices, edge_blocks, visits = 0;
    std::vector<Shard> shards;
    int *active = allocate<int>(SHARDS, 0);

    explicit Graph(unsigned count) : vertices(count), edge_blocks(blocks_for(size_t(count / SHARDS) * DEGREE))
    {
        for (unsigned size = count / SHARDS, first = 0; first < count; first += size) {
            shards.push_back({allocate<unsigned>(size_t(size) * DEGREE, 0), first, size});
            generate<<<edge_blocks, BLOCK>>>(shards.back(), count);
        }
        OK(cudaDeviceSynchronize());
    }

    // Returns the shards that kernels have marked, and clears the marks.
    std::vector<Shard> take_active()
    {
        std::vector<Shard> taken;
        std::vector<int> marks = fetch(active, SHARDS);
        OK(cudaMemset(active, 0, SHARDS * sizeof(int)));
        for (unsigned i = 0; i < SHARDS; i++)
            if (marks[i])
                taken.push_back(shards[i]);
        visits += taken.size();
        return taken;
    }

    std::vector<Rank> rank(unsigned rounds)
    {
        Rank *ranks = allocate<Rank>(vertices, 0), *changes = allocate<Rank>(vertices, 0);
        Rank *received = allocate<Rank>(vertices, 0);
        for (unsigned round = 0; round <= rounds; round++) {
            for (const Shard &shard : take_active())
                scatter<<<edge_blocks, BLOCK>>>(shard, changes, received);
            update<<<blocks_for(vertices), BLOCK>>>(vertices, round == 0, received, ranks, changes, active);
        }
        OK(cudaMemset(active, 0, SHARDS * sizeof(int)));
        std::vector<Rank> result = fetch(ranks, vertices);
        for (Rank *array : {ranks, changes, received})
            OK(cudaFree(array));
        return result;
    }

    std::vector<unsigned> search()
    {
        unsigned *levels = allocate<unsigned>(vertices, 0xff), level = 0;
        OK(cudaMemset(levels, 0, sizeof *levels));
        for (std::vector<Shard> frontier = {shards[0]}; !frontier.empty(); frontier = take_active(), level++)
            for (const Shard &shard : frontier)
                expand<<<edge_blocks, BLOCK>>>(shard, level, levels, active);
        std::vector<unsigned> result = fetch(levels, vertices);
        OK(cudaFree(levels));
        return result;
    }
};

// ---- On the host, by other methods: every round sums all edges anew, and the search has a queue

// Calls work(i) for each i below `count`, on up to 16 cores.
template <class Work> static void in_parallel(size_t count, Work work)
{
    std::atomic<size_t> next(0);
    std::vector<std::thread> threads(std::min(std::max(std::thread::hardware_concurrency(), 1u), 16u));
    for (std::thread &thread : threads)
        thread = std::thread([&] {
            for (size_t i; (i = next++) < count;)
                work(i);
        });
    for (std::thread &thread : threads)
        thread.join();
}

// The edges that leave up to BAND vertices, which take 2 GiB. Adding to ranks all over memory would miss the cache at
// every edge. So they are sorted into *bins*, each of which leads from SIDE vertices to SIDE others.
struct Band {
    static constexpr size_t SIDE = 1 << 16, BAND = 128 * SIDE;
    struct Edge {
        uint16_t source, target; // counted from the bin's first
    };
    // The bins of SIDE sources, and where each begins among their edges.
    struct Row {
        std::vector<Edge> edges;
        std::vector<unsigned> starts;
    };
    size_t vertices, columns, first = SIZE_MAX;
    std::vector<Row> rows;

    explicit Band(size_t count) : vertices(count), columns((count - 1) / SIDE + 1)
    {
    }

    void sort_row(size_t index)
    {
        Row &row = rows[index];
        size_t source = first + index * SIDE, count = std::min(+SIDE, vertices - source) * DEGREE;
        row.edges.resize(count);
        row.starts.assign(columns + 1, 0);
        for (size_t i = 0; i < count; i++)
            row.starts[target_of(source * DEGREE + i, vertices) / SIDE]++;
        std::partial_sum(row.starts.begin(), row.starts.end(), row.starts.begin());
        for (size_t i = 0; i < count; i++) {
            unsigned target = target_of(source * DEGREE + i, vertices);
            row.edges[--row.starts[target / SIDE]] = {uint16_t(i / DEGREE), uint16_t(target % SIDE)};
        }
    }

    // A graph of one band is sorted only once.
    void begin_at(size_t source)
    {
        if (source == first)
            return;
        first = source;
        rows.resize((std::min(+BAND, vertices - first) - 1) / SIDE + 1);
        in_parallel(rows.size(), [&](size_t index) { sort_row(index); });
    }

    void add_to_column(size_t column, const std::vector<Rank> &parts, std::vector<Rank> &ranks) const
    {
        for (size_t i = 0; i < rows.size(); i++) {
            const Edge *edges = rows[i].edges.data();
            for (unsigned k = rows[i].starts[column], end = rows[i].starts[column + 1]; k < end; k++)
                ranks[column * SIDE + edges[k].target] += parts[first + i * SIDE + edges[k].source];
        }
    }
};

static std::vector<Rank> rank_on_host(unsigned vertices, unsigned rounds)
{
    Band band(vertices);
    std::vector<Rank> ranks(vertices, FIRST_RANK), parts(vertices);
    while (rounds--) {
        std::transform(ranks.begin(), ranks.end(), parts.begin(), part_of);
        ranks.assign(vertices, JUMP);
        for (size_t first = 0; first < vertices; first += Band::BAND) {
            band.begin_at(first);
            in_parallel(band.columns, [&](size_t column) { band.add_to_column(column, parts, ranks); });
        }
    }
    return ranks;
}

static std::vector<unsigned> search_on_host(unsigned vertices)
{
    std::vector<unsigned> levels(vertices, UNREACHED), queue = {0};
    std::vector<std::atomic<bool>> is_reached(vertices);
    is_reached[0] = true;
    for (unsigned level = 0; !queue.empty(); level++) {
        std::vector<std::vector<unsigned>> found(64);
        in_parallel(found.size(), [&](size_t part) {
            std::vector<unsigned> own;
            for (size_t i = part; i < queue.size(); i += found.size()) {
                levels[queue[i]] = level;
                for (unsigned k = 0; k < DEGREE; k++) {
                    unsigned target = target_of(uint64_t(queue[i]) * DEGREE + k, vertices);
                    if (!is_reached[target] && !is_reached[target].exchange(true))
                        own.push_back(target);
                }
            }
            found[part].swap(own);
        });
        queue.clear();
        for (const std::vector<unsigned> &part : found)
            queue.insert(queue.end(), part.begin(), part.end());
    }
    return levels;
}

// Returns 0 unless the text is a whole number from 1 to `most`.
static unsigned read_number(const char *text, long most)
{
    char *end;
    long number = strtol(text, &end, 10);
    return !*end && number > 0 && number <= most ? number : 0;
}

int main(int argc, char **argv)
{
    unsigned mebibytes = argc > 1 ? read_number(argv[1], 1 << 19) : 64;
    unsigned rounds = argc > 2 ? read_number(argv[2], 10000) : 10;
    if (argc > 3 || !mebibytes || !rounds) {
        fprintf(stderr, "Usage: graph [MIB [ROUNDS]], with 1 to 524288 mebibytes of edges and 1 to 10000 rounds\n");
        return 2;
    }
    Graph graph(mebibytes * ((1 << 20) / sizeof(unsigned) / DEGREE));
    auto start = std::chrono::steady_clock::now();
    std::vector<Rank> ranks = graph.rank(rounds);
    std::vector<unsigned> levels = graph.search();
    std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    printf("graph: %u vertices, %u visits to %u shards, %zu vertices unreached, %.3f s on the device\n", graph.vertices,
           graph.visits, SHARDS, size_t(std::count(levels.begin(), levels.end(), UNREACHED)), time.count());
    if (ranks != rank_on_host(graph.vertices, rounds) || levels != search_on_host(graph.vertices)) {
        fprintf(stderr, "graph: the device's ranks or levels differ from the host's\n");
        return 1;
    }
    puts("graph: correct");
    return 0;
}
