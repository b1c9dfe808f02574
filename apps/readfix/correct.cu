/* The kernel that corrects reads. A warp takes one read, and its lanes share out the k-mers and the candidates. */
#include "kmer.cuh"

enum : uint32_t { LANES = 32, READS_PER_BLOCK = 4, WORDS = MAX_READ_BASES / 32 + 1 };

/* A read may have one substitution in BASES_PER_EDIT bases, or MIN_EDIT_LIMIT if that is more. One that needs more is
 * more likely from another genome than faulty. */
enum { MIN_EDIT_LIMIT = 4, BASES_PER_EDIT = 8 };

/* A base of at least this quality is changed only if that makes two k-mers solid, or the only one that holds it. */
enum { TRUSTED_QUALITY = '!' + 30 };

/* Each array has a bit for each position. A k-mer's position is that of its first base. */
struct workspace {
    uint32_t high[WORDS], low[WORDS], unknown[WORDS], solid[WORDS];
    uint32_t winner;
};

struct read_state {
    const struct filter &filter;
    workspace &bits;
    char *bases;
    const char *qualities;
    uint32_t length, kmers, lane;
};

/* Returns `count` bits of the plane from bit `start` on. `count` is at most 31. */
static __device__ uint32_t window(const uint32_t *plane, uint32_t start, uint32_t count)
{
    return __funnelshift_r(plane[start / 32], plane[start / 32 + 1], start) & ((1U << count) - 1);
}

static __device__ kmer kmer_at(const read_state &r, uint32_t start)
{
    return {window(r.bits.high, start, r.filter.k), window(r.bits.low, start, r.filter.k)};
}

static __device__ void load(const read_state &r)
{
    for (uint32_t word = r.lane; word <= (r.length + 31) / 32; word += LANES) {
        uint32_t high = 0, low = 0, unknown = 0;
        for (uint32_t i = word * 32; i < min(r.length, word * 32 + 32); i++) {
            high |= base_code(r.bases[i]) / 2 << i % 32;
            low |= base_code(r.bases[i]) % 2 << i % 32;
            unknown |= !is_base(r.bases[i]) << i % 32;
        }
        r.bits.high[word] = high;
        r.bits.low[word] = low;
        r.bits.unknown[word] = unknown;
        r.bits.solid[word] = 0;
    }
    __syncwarp();
}

/* Looks up the k-mers from `first` to `last`. */
static __device__ void look_up(const read_state &r, uint32_t first, uint32_t last)
{
    for (uint32_t start = first + r.lane; start <= last; start += LANES) {
        kmer forward = kmer_at(r, start);
        if (!window(r.bits.unknown, start, r.filter.k) &&
            is_solid(r.filter, forward, reverse_complement(forward, r.filter.k)))
            atomicOr(&r.bits.solid[start / 32], 1U << start % 32);
        else
            atomicAnd(&r.bits.solid[start / 32], ~(1U << start % 32));
    }
    __syncwarp();
}

static __device__ bool is_whole(const read_state &r)
{
    uint32_t solid = 0;
    for (uint32_t word = 0; word * 32 < r.kmers; word++)
        solid += __popc(r.bits.solid[word]);
    return solid == r.kmers;
}

/* The k-mers that hold a position. */
struct cover {
    uint32_t first, count, solid;
};

static __device__ cover cover_of(const read_state &r, uint32_t position)
{
    uint32_t first = position < r.filter.k ? 0 : position - r.filter.k + 1;
    uint32_t count = min(position + 1, r.kmers) - first;
    return {first, count, (uint32_t)__popc(window(r.bits.solid, first, count))};
}

static __device__ kmer with_base(kmer original, uint32_t offset, uint32_t code)
{
    uint32_t others = ~(1U << offset);
    return {(original.high & others) | code / 2 << offset, (original.low & others) | code % 2 << offset};
}

/* A substitution as a number that is greater for the better one: first by the k-mers that it gains, then by the low
 * quality of the base that it replaces. 0 is none. */
struct ballot {
    static __device__ uint32_t pack(uint32_t gain, uint32_t quality, uint32_t position, uint32_t code)
    {
        return ((gain * 128 + 127 - quality) * MAX_READ_BASES + position) * 4 + code;
    }
    static __device__ uint32_t position(uint32_t packed)
    {
        return packed / 4 % MAX_READ_BASES;
    }
    static __device__ uint32_t code(uint32_t packed)
    {
        return packed % 4;
    }
};

/* Whether that base at the position makes the k-mer at `start` solid. */
static __device__ bool supports(const read_state &r, uint32_t start, uint32_t position, uint32_t code)
{
    kmer forward = with_base(kmer_at(r, start), position - start, code);
    return !(window(r.bits.unknown, start, r.filter.k) & ~(1U << (position - start))) &&
           is_solid(r.filter, forward, reverse_complement(forward, r.filter.k));
}

/* Each k-mer over the position votes for the bases that would make it solid. Two bases that tie both lose. A quick
 * vote is held only for a base that the first or the last k-mer supports, as one does at the edge of a weak stretch. */
static __device__ uint32_t vote(const read_state &r, uint32_t position, cover cover, bool quick)
{
    uint32_t present = is_base(r.bases[position]) ? base_code(r.bases[position]) : 4;
    uint32_t last = cover.first + cover.count - 1, most = 0, second = 0, best = 0;
    for (uint32_t code = 0; code < 4; code++) {
        if (code == present ||
            (quick && !supports(r, cover.first, position, code) && !supports(r, last, position, code)))
            continue;
        uint32_t votes = 0;
        for (uint32_t start = cover.first; start <= last; start++)
            votes += supports(r, start, position, code);
        second = max(second, min(most, votes));
        best = votes > most ? code : best;
        most = max(most, votes);
    }
    uint32_t quality = present == 4 ? 0 : r.qualities[position];
    if (most <= cover.solid || most == second || (most == 1 && cover.count > 1 && quality >= TRUSTED_QUALITY))
        return 0;
    return ballot::pack(most - cover.solid, quality, position, best);
}

/* The best substitution among the bases in no solid k-mer or, if not `quick`, among all that lie mostly in weak ones.
 */
static __device__ uint32_t elect(const read_state &r, bool quick)
{
    for (uint32_t position = r.lane; position < r.length; position += LANES) {
        cover cover = cover_of(r, position);
        if (quick ? !cover.solid : 2 * cover.solid < cover.count)
            atomicMax(&r.bits.winner, vote(r, position, cover, quick));
    }
    __syncwarp();
    uint32_t winner = r.bits.winner;
    __syncwarp();
    return winner;
}

static __device__ void substitute(const read_state &r, uint32_t position, uint32_t code)
{
    if (r.lane == 0) {
        uint32_t word = position / 32;
        kmer planes = with_base({r.bits.high[word], r.bits.low[word]}, position % 32, code);
        r.bits.high[word] = planes.high;
        r.bits.low[word] = planes.low;
        r.bits.unknown[word] &= ~(1U << position % 32);
        r.bits.winner = 0;
        r.bases[position] = (r.bases[position] >= 'a' ? "actg" : "ACTG")[code];
    }
    __syncwarp();
    look_up(r, position < r.filter.k ? 0 : position - r.filter.k + 1, min(position, r.kmers - 1));
}

static __device__ verdict longest_stretch(const read_state &r)
{
    verdict best = {};
    for (uint32_t kmer = 0, start = 0, end = 0; kmer < r.kmers; kmer++) {
        if (!(r.bits.solid[kmer / 32] >> kmer % 32 & 1))
            continue;
        start = kmer > end ? kmer : start;
        end = kmer + r.filter.k;
        if (end - start > best.length)
            best = {(uint16_t)start, (uint16_t)(end - start), 0};
    }
    return best;
}

static __global__ void correct(filter filter, char *bases, const char *qualities, const uint32_t *starts,
                               uint32_t count, verdict *verdicts)
{
    __shared__ workspace workspaces[READS_PER_BLOCK];
    uint32_t index = blockIdx.x * READS_PER_BLOCK + threadIdx.y;
    if (index >= count)
        return;
    uint32_t start = starts[index], length = starts[index + 1] - start - 1;
    if (length < filter.k) {
        if (threadIdx.x == 0)
            verdicts[index] = {0, (uint16_t)length, 0};
        return;
    }
    workspace &bits = workspaces[threadIdx.y];
    const read_state r = {filter, bits, bases + start, qualities + start, length, length - filter.k + 1, threadIdx.x};
    if (r.lane == 0)
        bits.winner = 0;
    load(r);
    look_up(r, 0, r.kmers - 1);
    uint32_t edits = 0;
    for (; edits < max(MIN_EDIT_LIMIT, (int)length / BASES_PER_EDIT) && !is_whole(r); edits++) {
        uint32_t winner = elect(r, true);
        winner = winner ? winner : elect(r, false);
        if (!winner)
            break;
        substitute(r, ballot::position(winner), ballot::code(winner));
    }
    if (r.lane == 0) {
        verdict verdict = longest_stretch(r);
        verdict.edits = edits;
        verdicts[index] = verdict;
    }
}

void kernel_correct(filter filter, char *bases, const char *qualities, const uint32_t *starts, uint32_t count,
                    verdict *verdicts, cudaStream_t stream)
{
    dim3 block(LANES, READS_PER_BLOCK);
    correct<<<count / READS_PER_BLOCK + 1, block, 0, stream>>>(filter, bases, qualities, starts, count, verdicts);
}
