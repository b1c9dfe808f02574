#include "options.h"

#include "kernels.h"
#include "team.h"

#include <ctype.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, MIN_FILTER_BYTES = 1 << 20, DEFAULT_FILTER_BYTES = 1 << 30 };
#define MAX_FILTER_BYTES (1ULL << 42)

static const char help[] =
    "Usage: readfix [OPTION...] -o FIXED READS\n"
    "       readfix [OPTION...] -o FIXED1 -o FIXED2 READS1 READS2\n"
    "Corrects substitution errors in short reads on GPUs. Under mpirun, the ranks share the filter and the work.\n"
    "Reads are FASTA or FASTQ, plain or gzipped. Mates are in two files, or follow each other in one.\n\n"
    "  -o, --output FILE    once for each input; gzipped if it ends in .gz; - is standard output\n"
    "  -k, --kmer K         k-mer length, 11 to 31 (default: from the reads' length)\n"
    "  -t, --threshold N    the count that makes a k-mer solid, 1 to 255 (default: from the histogram)\n"
    "  -f, --filter SIZE    GPU memory for counting, over all ranks, such as 256M or 40G (default: 1G)\n"
    "      --phred 33|64    the offset of the qualities (default: from their range)\n"
    "      --no-trim        keep the ends that stay weak\n"
    "      --aside FILE     once for each input; weak reads and their mates go here, not to the output\n"
    "      --progress       show the bar even if standard error is no terminal, as under mpirun\n"
    "  -q, --quiet          no bar and no summary\n"
    "  -h, --help\n"
    "      --version\n";

static _Noreturn void leave(int status, const char *text)
{
    if (team.rank == 0)
        (void)fputs(text, status ? stderr : stdout);
    team_fini();
    exit(status);
}

__attribute__((format(printf, 1, 2))) static _Noreturn void misuse(const char *format, ...)
{
    char cause[512], text[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    (void)snprintf(text, sizeof text, "readfix: %s. See readfix --help.\n", cause);
    leave(EXIT_USAGE, text);
}

static unsigned parse_number(const char *flag, const char *text, long least, long most)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < least || value > most)
        misuse("%s takes a number from %ld to %ld, not \"%s\"", flag, least, most, text);
    return value;
}

static uint64_t parse_size(const char *text)
{
    static const char units[] = "MGT";
    char *end;
    double value = strtod(text, &end);
    end += strspn(end, " ");
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    bool known = unit && (!end[1] || strcasecmp(end + 1, "B") == 0 || strcasecmp(end + 1, "iB") == 0);
    double bytes = known ? value * (double)(1ULL << (20 + 10 * (unit - units))) : 0;
    if (!(bytes >= MIN_FILTER_BYTES && bytes <= MAX_FILTER_BYTES))
        misuse("--filter takes a size from 1M to 4T, such as 256M or 40G, not \"%s\"", text);
    return (uint64_t)bytes;
}

static void add_file(const char **files, unsigned *count, const char *path, const char *what)
{
    if (*count == MAX_FILES)
        misuse("\"%s\" is one %s too many: give one file, or two that hold mates", path, what);
    if (!*path)
        misuse("the name of an %s is empty", what);
    files[(*count)++] = path;
}

struct options options_parse(int argc, char **argv)
{
    enum { NO_TRIM = 256, ASIDE, PHRED, PROGRESS, VERSION };
    static const struct option flags[] = {
        {"output", required_argument, NULL, 'o'},    {"kmer", required_argument, NULL, 'k'},
        {"threshold", required_argument, NULL, 't'}, {"filter", required_argument, NULL, 'f'},
        {"no-trim", no_argument, NULL, NO_TRIM},     {"aside", required_argument, NULL, ASIDE},
        {"phred", required_argument, NULL, PHRED},   {"progress", no_argument, NULL, PROGRESS},
        {"quiet", no_argument, NULL, 'q'},           {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, VERSION},     {0},
    };
    struct options o = {.filter_bytes = DEFAULT_FILTER_BYTES, .trim = true, .progress = isatty(STDERR_FILENO)};
    unsigned outputs = 0, asides = 0;
    for (int flag; (flag = getopt_long(argc, argv, ":o:k:t:f:qh", flags, NULL)) != -1;) {
        switch (flag) {
        case 'o':
            add_file(o.outputs, &outputs, optarg, "output");
            break;
        case 'k':
            o.k = parse_number("--kmer", optarg, MIN_K, MAX_K);
            break;
        case 't':
            o.threshold = parse_number("--threshold", optarg, 1, MAX_COUNT);
            break;
        case 'f':
            o.filter_bytes = parse_size(optarg);
            break;
        case NO_TRIM:
            o.trim = false;
            break;
        case ASIDE:
            add_file(o.asides, &asides, optarg, "--aside file");
            break;
        case PHRED:
            if (strcmp(optarg, "33") != 0 && strcmp(optarg, "64") != 0)
                misuse("--phred takes 33 or 64, not \"%s\"", optarg);
            o.phred = *optarg == '3' ? 33 : 64;
            break;
        case PROGRESS:
            o.progress = true;
            break;
        case 'q':
            o.quiet = true;
            break;
        case 'h':
            leave(EXIT_SUCCESS, help);
        case VERSION:
            leave(EXIT_SUCCESS, "readfix " READFIX_VERSION "\n");
        case ':':
            misuse("%s needs a value", argv[optind - 1]);
        default:
            if (optopt > 0 && optopt < NO_TRIM)
                misuse("-%c is not an option", optopt);
            misuse("%s is not an option", argv[optind - 1]);
        }
    }
    for (int i = optind; i < argc; i++)
        add_file(o.inputs, &o.file_count, argv[i], "input");
    if (!o.file_count)
        misuse("name a file of reads, as in: readfix -o fixed.fq reads.fq");
    if (outputs != o.file_count || (asides && asides != o.file_count))
        misuse("give %s once for each input", outputs != o.file_count ? "-o FILE" : "--aside FILE");
    return o;
}
