/* The dispatcher runs the client's calls in the order in which they were made. */
#pragma once

#include "link/link.h"

_Noreturn void dispatch_serve(struct lane *command);
