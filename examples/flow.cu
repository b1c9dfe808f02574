// Flow past a cylinder by the lattice Boltzmann method (D2Q9, BGK). An ordinary CUDA program: it knows nothing of
// Yonder. It checks the device's first steps against the host's and the whole run's mass, and draws the vorticity.
// Usage: flow PICTURE.bmp [STEPS]
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <sys/stat.h>
#include <utility>
#include <vector>

constexpr int WIDTH = 320, HEIGHT = 96, CELLS = WIDTH * HEIGHT, DIRECTIONS = 9;
constexpr int RADIUS = 8, CHECKED_STEPS = 20, ZOOM = 3;
constexpr float INFLOW = 0.1f, REYNOLDS = 110;
constexpr float RELAXATION = 1 / (3 * INFLOW * 2 * RADIUS / REYNOLDS + 0.5f);

using Lattice = std::vector<float>;

#define OK(call) require_success(call, #call)

static void require_success(cudaError_t result, const char *call)
{
    if (result == cudaSuccess)
        return;
    fprintf(stderr, "flow: %s: %s\n", call, cudaGetErrorString(result));
    exit(1);
}

// Direction d moves by (d % 3 - 1, d / 3 - 1), so its opposite is 8 - d.
struct Cell {
    float density = 0, u = 0, v = 0;

    __host__ __device__ static Cell from(const float *populations, int stride)
    {
        Cell cell;
        for (int d = 0; d < DIRECTIONS; d++) {
            cell.density += populations[d * stride];
            cell.u += populations[d * stride] * (d % 3 - 1);
            cell.v += populations[d * stride] * (d / 3 - 1);
        }
        return {cell.density, cell.u / cell.density, cell.v / cell.density};
    }

    __host__ __device__ float equilibrium(int d) const
    {
        float weight = (d % 3 == 1 ? 4 : 1) * (d / 3 == 1 ? 4 : 1) / 36.0f;
        float along = 3 * (u * (d % 3 - 1) + v * (d / 3 - 1));
        return weight * density * (1 + along + along * along / 2 - 1.5f * (u * u + v * v));
    }
};

__host__ __device__ static bool solid(int x, int y)
{
    int dx = x - WIDTH / 6, dy = y - HEIGHT / 2;
    return dx * dx + dy * dy <= RADIUS * RADIUS + RADIUS;
}

// The top and bottom edges meet, the left one feeds the flow and the right one lets it out.
__host__ __device__ static void advance_cell(const float *before, float *after, int x, int y)
{
    float arrived[DIRECTIONS];
    for (int d = 0; d < DIRECTIONS; d++) {
        int from_x = min(max(x - (d % 3 - 1), 0), WIDTH - 1), from_y = (y - (d / 3 - 1) + HEIGHT) % HEIGHT;
        arrived[d] = solid(from_x, from_y) ? before[(8 - d) * CELLS + y * WIDTH + x]
                                           : before[d * CELLS + from_y * WIDTH + from_x];
    }
    Cell cell = Cell::from(arrived, 1);
    bool held = x == 0 || x == WIDTH - 1 || solid(x, y);
    if (held)
        cell = {1, solid(x, y) ? 0 : INFLOW, 0};
    for (int d = 0; d < DIRECTIONS; d++)
        after[d * CELLS + y * WIDTH + x] = arrived[d] + (held ? 1 : RELAXATION) * (cell.equilibrium(d) - arrived[d]);
}

// Mass enters and leaves only through the first and last columns, which are held. `gained` has a sum for each row of
// each: what it has sent inwards over all steps, less what it has got back.
__global__ void advance(const float *before, float *after, double *gained)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    advance_cell(before, after, x, y);
    if (x != 0 && x != WIDTH - 1)
        return;
    int inwards = x == 0 ? 1 : -1;
    double net = 0;
    for (int d = 1 + inwards; d < DIRECTIONS; d += 3)
        net += (double)before[d * CELLS + y * WIDTH + x] - before[(8 - d) * CELLS + y * WIDTH + x + inwards];
    gained[(x != 0) * HEIGHT + y] += net;
}

// A sideways push behind the cylinder starts the vortices early.
static Lattice initial_lattice()
{
    Lattice lattice(DIRECTIONS * CELLS);
    for (int i = 0; i < CELLS; i++) {
        float behind = (i % WIDTH - WIDTH / 6 - 3 * RADIUS) / (2.0f * RADIUS);
        for (int d = 0; d < DIRECTIONS; d++)
            lattice[d * CELLS + i] = Cell{1, INFLOW, INFLOW / 2 * expf(-behind * behind)}.equilibrium(d);
    }
    return lattice;
}

static Lattice on_host(Lattice lattice, int steps)
{
    for (Lattice next(lattice.size()); steps > 0; steps--, lattice.swap(next))
        for (int i = 0; i < CELLS; i++)
            advance_cell(lattice.data(), next.data(), i % WIDTH, i / WIDTH);
    return lattice;
}

struct Run {
    Lattice lattice;
    double gained; // the mass that came in, less what went out
};

static Run on_device(Lattice lattice, int steps)
{
    size_t size = lattice.size() * sizeof(float);
    float *before, *after;
    double sums[2 * HEIGHT], *gained;
    OK(cudaMalloc(&gained, sizeof sums));
    OK(cudaMemset(gained, 0, sizeof sums));
    OK(cudaMalloc(&before, size));
    OK(cudaMalloc(&after, size));
    OK(cudaMemcpy(before, lattice.data(), size, cudaMemcpyHostToDevice));
    for (; steps > 0; steps--, std::swap(before, after))
        advance<<<dim3(WIDTH / 64, HEIGHT / 4), dim3(64, 4)>>>(before, after, gained);
    OK(cudaGetLastError());
    OK(cudaMemcpy(lattice.data(), before, size, cudaMemcpyDeviceToHost));
    OK(cudaMemcpy(sums, gained, sizeof sums, cudaMemcpyDeviceToHost));
    OK(cudaFree(gained));
    OK(cudaFree(before));
    OK(cudaFree(after));
    return {lattice, std::accumulate(sums, sums + 2 * HEIGHT, 0.0)};
}

static Cell cell_at(const Lattice &lattice, int x, int y)
{
    return Cell::from(&lattice[(y + HEIGHT) % HEIGHT * WIDTH + min(max(x, 0), WIDTH - 1)], CELLS);
}

static bool agree(const Lattice &a, const Lattice &b)
{
    for (size_t i = 0; i < a.size(); i++)
        if (!(fabsf(a[i] - b[i]) < 1e-5f))
            return false;
    return true;
}

// Of the fluid between the held columns.
static double mass(const Lattice &lattice)
{
    double sum = 0;
    for (int i = 0; i < DIRECTIONS * CELLS; i++) {
        int x = i % WIDTH, y = i % CELLS / WIDTH;
        sum += x == 0 || x == WIDTH - 1 || solid(x, y) ? 0 : lattice[i];
    }
    return sum;
}

// Blue turns clockwise and red the other way, as 0xRRGGBB.
static uint32_t colour(const Lattice &lattice, int x, int y)
{
    if (solid(x, y))
        return 0x303030;
    float curl = cell_at(lattice, x + 1, y).v - cell_at(lattice, x - 1, y).v - cell_at(lattice, x, y + 1).u +
                 cell_at(lattice, x, y - 1).u;
    float strength = tanhf(fabsf(curl) * RADIUS / INFLOW / 1.5f);
    uint32_t main = 255 - 60 * strength, green = 255 - 190 * strength, other = 255 - 230 * strength;
    return curl > 0 ? main << 16 | green << 8 | other : other << 16 | green << 8 | main;
}

// The last columns show only the outlet.
constexpr uint32_t PICTURE_WIDTH = (WIDTH - 8) * ZOOM, PICTURE_HEIGHT = HEIGHT * ZOOM;

// A BMP's two headers, after its signature: one plane of 32 bits a pixel, the bottom row first.
static std::vector<uint32_t> picture_headers()
{
    constexpr uint32_t size = 54, bytes = 4 * PICTURE_WIDTH * PICTURE_HEIGHT;
    return {size + bytes, 0, size, 40, PICTURE_WIDTH, PICTURE_HEIGHT, 32 << 16 | 1, 0, bytes, 0, 0, 0, 0};
}

// Whether the file holds something other than an earlier picture of this program's.
static bool holds_other_data(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size == 0)
        return false;
    char start[54] = "";
    FILE *file = fopen(path, "rb");
    bool is_picture = file && fread(start, sizeof start, 1, file) == 1 && memcmp(start, "BM", 2) == 0 &&
                      memcmp(start + 2, picture_headers().data(), sizeof start - 2) == 0;
    if (file)
        fclose(file);
    return !is_picture;
}

static bool draw(const Lattice &lattice, const char *path)
{
    std::vector<uint32_t> words = picture_headers();
    for (uint32_t i = 0; i < PICTURE_WIDTH * PICTURE_HEIGHT; i++)
        words.push_back(colour(lattice, i % PICTURE_WIDTH / ZOOM, i / PICTURE_WIDTH / ZOOM));
    FILE *file = fopen(path, "wb");
    bool written = file && fputs("BM", file) >= 0 && fwrite(words.data(), 4, words.size(), file) == words.size();
    return file && fclose(file) == 0 && written;
}

int main(int argc, char **argv)
{
    char *rest = nullptr;
    long steps = argc > 2 ? strtol(argv[2], &rest, 10) : 3000;
    if (argc < 2 || argc > 3 || (rest && *rest) || steps < 1 || steps > INT_MAX) {
        fprintf(stderr, "Usage: flow PICTURE.bmp [STEPS], with at least one step\n");
        return 2;
    }
    if (holds_other_data(argv[1])) {
        fprintf(stderr, "flow: %s exists and is not a picture from flow, so it is not overwritten\n", argv[1]);
        return 2;
    }
    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    printf("flow: %ld steps of a %d x %d lattice on %s\n", steps, WIDTH, HEIGHT, device.name);
    fflush(stdout);

    Lattice start = initial_lattice();
    if (!agree(on_device(start, CHECKED_STEPS).lattice, on_host(start, CHECKED_STEPS))) {
        fprintf(stderr, "flow: the device's first %d steps differ from the host's\n", CHECKED_STEPS);
        return 1;
    }
    printf("flow: the first %d steps match the host's\n", CHECKED_STEPS);

    // The fluid is compressible, so the fluxes through two sections differ while sound runs between them. What holds at
    // every step is that the mass changes by what crosses the edges, but for the rounding of each cell's collision.
    Run end = on_device(start, steps);
    double change = mass(end.lattice) - mass(start), rounding = FLT_EPSILON * mass(start) * steps;
    printf("flow: the mass changed by %.3f, and %.3f came in over the edges\n", change, end.gained);
    if (!(fabs(change - end.gained) <= rounding)) {
        fprintf(stderr, "flow: mass was not conserved\n");
        return 1;
    }
    if (!draw(end.lattice, argv[1])) {
        perror(argv[1]);
        return 1;
    }
    printf("flow: correct; the picture is %s\n", argv[1]);
}
