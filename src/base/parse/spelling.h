/* Finds environment variables that were meant as one of Yonder's and would be ignored, such as YONDER_SERVER. */
#pragma once

/* Checks the variables of the options that `commands` take, which are OPTION_FOR_ bits. A misspelt variable is harmless
 * where a flag or the right variable sets the option. Otherwise this logs both names and returns -EINVAL. */
int spelling_check_variables(unsigned commands);
