/* What the command line asks nvidia-smi for. */
#pragma once

#include "nvml/protocol/query.h"

enum { REQUEST_MAX_ITEMS = 512 };

enum form {
    FORM_SUMMARY,
    FORM_LIST,
    FORM_VERSION,
    FORM_QUERY_GPU,
    FORM_QUERY_PROCESSES,
    FORM_REPORT,
    FORM_TOPOLOGY,
    FORM_PCI_TOPOLOGY, /* the same, as if there were no NVLink */
    FORM_PEERS,
    FORM_NVLINK,
    FORM_DEVICE_MONITOR,
    FORM_PROCESS_MONITOR,
    FORM_HELP_GPU,
    FORM_HELP_PROCESSES,
};

/* The items of an option's value, which has commas between them. */
struct items {
    unsigned count;
    const char *each[REQUEST_MAX_ITEMS];
};

struct request {
    enum form form;
    struct items ids;      /* of -i; none for every GPU */
    struct items columns;  /* of a query */
    struct items sections; /* of -d; none for the whole report */
    bool no_header, no_units;
    bool xml, units;
    const char *groups;  /* the letters of a monitor's -s */
    bool date, time;     /* a monitor's -o */
    unsigned peer_index; /* an nvmlGpuP2PCapsIndex_t */
    const char *file;    /* or null for standard output */
    long period_ms;
    long rounds; /* how often to print; 0 for ever */

    /* The GPUs that `ids` names, once NVML has started. */
    unsigned device_count;
    nvmlDevice_t devices[QUERY_MAX_DEVICES];
};

/* Ends the program after --help, or if the command line is wrong. */
void request_parse(struct request *request, int argc, char **argv);
