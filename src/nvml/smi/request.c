#include "nvml/smi/request.h"

#include "nvml/smi/fail.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char usage[] =
    "nvidia-smi, as Yonder " YONDER_VERSION " provides it for a remote GPU\n\n"
    "  nvidia-smi                                       a summary\n"
    "  nvidia-smi -L                                    each GPU's name and UUID\n"
    "  nvidia-smi -q [-x | -d SECTION,...] [-u]         the full report, as XML, in part, or of units\n"
    "  nvidia-smi --query-gpu=FIELD,...                 CSV; --help-query-gpu lists the fields\n"
    "  nvidia-smi --query-compute-apps=FIELD,...        CSV; --help-query-compute-apps lists the fields\n"
    "  nvidia-smi topo -m | -mp | -p2p r|w|n|a|p        how the GPUs are connected\n"
    "  nvidia-smi nvlink -s                             each NVLink's speed\n"
    "  nvidia-smi dmon [-s pucmt] [-o DT] [-d S] [-c N] a line for each GPU every S seconds, N times\n"
    "  nvidia-smi pmon [-s um] [-o DT] [-d S] [-c N]    the same for each process\n"
    "  nvidia-smi --version\n\n"
    "  -i, --id=ID,...       only these GPUs, by index, UUID, serial number or PCI bus id\n"
    "  -f, --filename=FILE   write there\n"
    "  -l, --loop[=SECONDS]  repeat, every 5 seconds unless given\n"
    "  -lms, --loop-ms=MS    the same in milliseconds\n"
    "  --format=csv[,noheader][,nounits]\n";

/* Options that have no letter. An option that only chooses a form is CHOOSE plus the form. */
enum { FORMAT = 256, LOOP_MS, QUERY_GPU, QUERY_PROCESSES, PEERS, DELAY, COUNT, GROUPS, STAMPS, CHOOSE };

#define COMMON_OPTIONS                                                                                                 \
    {"id", required_argument, NULL, 'i'}, {"filename", required_argument, NULL, 'f'},                                  \
    {                                                                                                                  \
        "help", no_argument, NULL, 'h'                                                                                 \
    }

/* Some options have one dash and several letters, such as -lms, so they are all read as long options. */
static const struct option main_options[] = {
    {"L", no_argument, NULL, CHOOSE + FORM_LIST},
    {"list-gpus", no_argument, NULL, CHOOSE + FORM_LIST},
    {"version", no_argument, NULL, CHOOSE + FORM_VERSION},
    {"q", no_argument, NULL, CHOOSE + FORM_REPORT},
    {"query", no_argument, NULL, CHOOSE + FORM_REPORT},
    {"help-query-gpu", no_argument, NULL, CHOOSE + FORM_HELP_GPU},
    {"help-query-compute-apps", no_argument, NULL, CHOOSE + FORM_HELP_PROCESSES},
    {"query-gpu", required_argument, NULL, QUERY_GPU},
    {"query-compute-apps", required_argument, NULL, QUERY_PROCESSES},
    {"format", required_argument, NULL, FORMAT},
    {"d", required_argument, NULL, 'd'},
    {"display", required_argument, NULL, 'd'},
    {"x", no_argument, NULL, 'x'},
    {"xml-format", no_argument, NULL, 'x'},
    {"u", no_argument, NULL, 'u'},
    {"unit", no_argument, NULL, 'u'},
    {"loop", optional_argument, NULL, 'l'},
    {"lms", required_argument, NULL, LOOP_MS},
    {"loop-ms", required_argument, NULL, LOOP_MS},
    COMMON_OPTIONS,
    {0},
};

static const struct option topology_options[] = {
    {"m", no_argument, NULL, CHOOSE + FORM_TOPOLOGY},
    {"matrix", no_argument, NULL, CHOOSE + FORM_TOPOLOGY},
    {"mp", no_argument, NULL, CHOOSE + FORM_PCI_TOPOLOGY},
    {"matrix_pci", no_argument, NULL, CHOOSE + FORM_PCI_TOPOLOGY},
    {"p2p", required_argument, NULL, PEERS},
    {"p2pstatus", required_argument, NULL, PEERS},
    COMMON_OPTIONS,
    {0},
};

static const struct option nvlink_options[] = {
    {"s", no_argument, NULL, CHOOSE + FORM_NVLINK},
    {"status", no_argument, NULL, CHOOSE + FORM_NVLINK},
    COMMON_OPTIONS,
    {0},
};

static const struct option monitor_options[] = {
    {"d", required_argument, NULL, DELAY},
    {"delay", required_argument, NULL, DELAY},
    {"c", required_argument, NULL, COUNT},
    {"count", required_argument, NULL, COUNT},
    {"s", required_argument, NULL, GROUPS},
    {"select", required_argument, NULL, GROUPS},
    {"o", required_argument, NULL, STAMPS},
    {"options", required_argument, NULL, STAMPS},
    COMMON_OPTIONS,
    {0},
};

/* Adds the items of a list with commas, less the spaces around each. */
static void split(char *list, struct items *items)
{
    for (char *item; (item = strsep(&list, ","));) {
        while (isspace((unsigned char)*item))
            item++;
        for (char *end = item + strlen(item); end > item && isspace((unsigned char)end[-1]);)
            *--end = '\0';
        if (items->count == REQUEST_MAX_ITEMS)
            FAIL(EXIT_USAGE, "a list may have at most %d items.", REQUEST_MAX_ITEMS);
        items->each[items->count++] = item;
    }
}

static void parse_format(struct request *request, char *list)
{
    struct items words = {0};
    split(list, &words);
    for (unsigned i = 0; i < words.count; i++) {
        if (strcasecmp(words.each[i], "noheader") == 0)
            request->no_header = true;
        else if (strcasecmp(words.each[i], "nounits") == 0)
            request->no_units = true;
        else if (strcasecmp(words.each[i], "csv") != 0)
            FAIL(EXIT_USAGE, "\"%s\" is not a format. Use --format=csv[,noheader][,nounits].", words.each[i]);
    }
}

static long parse_number(const char *what, const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > 1000000)
        FAIL(EXIT_USAGE, "the %s is \"%s\". Give a whole number from 1 to 1000000.", what, text);
    return number;
}

static const char *parse_letters(const char *text, const char *known)
{
    if (!*text || text[strspn(text, known)])
        FAIL(EXIT_USAGE, "\"%s\" is not available for a remote GPU. Choose from the letters \"%s\".", text, known);
    return text;
}

static void choose(struct request *request, enum form form)
{
    if (request->form != FORM_SUMMARY && request->form != form)
        FAIL(EXIT_USAGE, "the options ask for two kinds of output. Give one; --help lists them.");
    request->form = form;
}

static void apply(struct request *request, int option, char *value)
{
    /* In the order of nvmlGpuP2PCapsIndex_t. */
    static const char peer_letters[] = "rwnap";
    switch (option) {
    case 'h':
        fputs(usage, stdout);
        exit(0);
    case 'i':
        split(value, &request->ids);
        break;
    case 'f':
        request->file = value;
        break;
    case 'd':
        split(value, &request->sections);
        break;
    case 'x':
        request->xml = true;
        break;
    case 'u':
        request->units = true;
        break;
    case 'l':
    case LOOP_MS:
        request->period_ms = (value ? parse_number("period", value) : 5) * (option == 'l' ? 1000 : 1);
        request->rounds = 0;
        break;
    case FORMAT:
        parse_format(request, value);
        break;
    case QUERY_GPU:
    case QUERY_PROCESSES:
        choose(request, option == QUERY_GPU ? FORM_QUERY_GPU : FORM_QUERY_PROCESSES);
        split(value, &request->columns);
        break;
    case PEERS:
        choose(request, FORM_PEERS);
        request->peer_index = strchr(peer_letters, *parse_letters(value, peer_letters)) - peer_letters;
        break;
    case DELAY:
        request->period_ms = 1000 * parse_number("period", value);
        break;
    case COUNT:
        request->rounds = parse_number("count", value);
        break;
    case GROUPS:
        request->groups = parse_letters(value, request->form == FORM_DEVICE_MONITOR ? "pucmt" : "um");
        break;
    case STAMPS:
        request->date = strchr(parse_letters(value, "DT"), 'D');
        request->time = strchr(value, 'T');
        break;
    default:
        choose(request, option - CHOOSE);
    }
}

/* Returns the options of the subcommand, or null if `word` is none. */
static const struct option *start_subcommand(struct request *request, const char *word)
{
    bool is_dmon = strcmp(word, "dmon") == 0;
    if (!is_dmon && strcmp(word, "pmon") != 0)
        return strcmp(word, "topo") == 0 ? topology_options : strcmp(word, "nvlink") == 0 ? nvlink_options : NULL;
    request->form = is_dmon ? FORM_DEVICE_MONITOR : FORM_PROCESS_MONITOR;
    request->groups = is_dmon ? "puc" : "u";
    request->period_ms = 1000;
    request->rounds = 0;
    return monitor_options;
}

void request_parse(struct request *request, int argc, char **argv)
{
    *request = (struct request){.rounds = 1};
    const struct option *subcommand = argc > 1 ? start_subcommand(request, argv[1]) : NULL;
    optind = subcommand ? 2 : 1;
    opterr = 0;
    for (int at = optind, option; (option = getopt_long_only(argc, argv, subcommand ? "+i:f:h" : "+i:f:hl::",
                                                             subcommand ? subcommand : main_options, NULL)) != -1;
         at = optind) {
        if (option == '?')
            FAIL(EXIT_USAGE, "\"%s\" is not available for a remote GPU, or lacks its value. See --help.", argv[at]);
        char *value = optarg;
        if (option == 'l' && !value && optind < argc && argv[optind][0] != '-')
            value = argv[optind++];
        apply(request, option, value);
    }
    if (optind < argc)
        FAIL(EXIT_USAGE, "\"%s\" is not available for a remote GPU. See --help.", argv[optind]);
    if (subcommand && request->form == FORM_SUMMARY)
        FAIL(EXIT_USAGE, "%s needs an option. See --help.", argv[1]);
    if (request->form != FORM_REPORT && (request->xml || request->units || request->sections.count))
        FAIL(EXIT_USAGE, "-x, -u and -d go with -q. Add that.");
    if (request->sections.count && (request->xml || request->units))
        FAIL(EXIT_USAGE, "-d cannot go with -x or -u. Leave one out.");
}
