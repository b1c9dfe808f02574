/* The two commands of yonder-kubernetes. Each returns an exit status. */
#pragma once

/* Keeps a ResourceSlice for each server that has something to offer. */
int controller_main(void);

/* Serves the kubelet of its node. */
int plugin_main(void);
