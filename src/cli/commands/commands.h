/* The subcommands. Each gets what is left of the command line after its options, and returns the exit status. */
#pragma once

#include "server/server.h"

/* `run` keeps apart from its program's statuses as env(1) does. */
enum { EXIT_USAGE = 2, EXIT_RUN_FAILED = 125, EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127 };

int keygen_main(char **operands);
int serve_main(char **operands);
int run_main(char **operands);
int lease_main(char **operands);
int status_main(char **operands);
int top_main(char **operands);
int usage_main(char **operands);
int drain_main(char **operands);
int bench_main(char **operands);
int doctor_main(char **operands);
int plan_main(char **operands);

/* `bench` runs "yonder BENCH_COMMAND LARGEST" as `run` would any program, and that calls this. */
#define BENCH_COMMAND "bench-client"
int bench_measure(size_t largest);

/* The same for `doctor`. */
#define DOCTOR_COMMAND "doctor-client"
int doctor_examine(void);

/* Fills in what the options say of a server, which is all but its tenants, devices and ledger. Logs a failure. */
int serve_read_options(struct server_config *config);
