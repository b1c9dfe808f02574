/* The forms of output. Each prints to standard output, in the layout of NVIDIA's nvidia-smi, which scripts parse. */
#pragma once

#include "nvml/smi/request.h"

/* summary.c */
void summary_print(const struct request *request);
void summary_print_list(const struct request *request);
void summary_print_version(void);

/* csv.c. The check ends the program if a column is unknown. */
void csv_check(const struct request *request);
void csv_print_help(const struct request *request);
void csv_print_header(const struct request *request);
void csv_print_rows(const struct request *request);

/* report.c. The check ends the program if a section is unknown. */
void report_check(const struct request *request);
void report_print(const struct request *request);

/* topology.c */
void topology_print_matrix(const struct request *request);
void topology_print_peers(const struct request *request);
void topology_print_nvlinks(const struct request *request);

/* monitor.c */
void monitor_print_header(const struct request *request);
void monitor_print_rows(const struct request *request);
