/* The subcommands. Each gets what is left of the command line after its options, and returns the exit status. */
#pragma once

#include "cli/support/exit_status.h"

int keygen_main(char **operands);
int serve_main(char **operands);
int run_main(char **operands);
int lease_main(char **operands);
int status_main(char **operands);
int top_main(char **operands);
int usage_main(char **operands);
int drain_main(char **operands);
int kill_main(char **operands);
int suspend_main(char **operands);
int move_main(char **operands);
int bench_main(char **operands);
int doctor_main(char **operands);
int plan_main(char **operands);

/* `bench` runs "yonder BENCH_COMMAND LARGEST" as `run` would any program, and that calls this. */
#define BENCH_COMMAND "bench-client"
int bench_measure(size_t largest);

/* `doctor` likewise runs "yonder DOCTOR_COMMAND", which calls this. */
#define DOCTOR_COMMAND "doctor-client"
int doctor_examine(void);
