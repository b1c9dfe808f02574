/* The command line of yonder-kubernetes. docs/kubernetes.md describes each flag. */
#pragma once

#include "link/admission.h"

#include <jansson.h>

/* The driver's name, which is also the domain of its devices' attributes. */
#define DRIVER_NAME "gpu.yonder.local"

enum { PROBLEM_SIZE = 1200 };

struct settings {
    const char *keys, *default_tenant, *cluster, *account, *health;
    json_t *tenants; /* by namespace */

    /* The controller's. */
    const char *servers, *service, *owner_class, *period, *sharing;
    json_t *node_labels;

    /* The plug-in's. */
    const char *node, *kubelet_dir, *cdi_dir, *state_dir;
};

/* Set once, before any thread starts. */
extern struct settings settings;

/* Reads the words after the command's name. Logs a failure. */
bool settings_read(char **words, bool is_controller);

void settings_print_help(void);

/* The tenant whose leases a namespace's pods get, or null. */
const char *settings_find_tenant(const char *namespace);

/* Reads the tenant's key anew, since Kubernetes updates a mounted Secret. A failure leaves a sentence in `problem`. */
bool settings_load_key(const char *tenant, struct admission_settings *out, char problem[PROBLEM_SIZE]);
