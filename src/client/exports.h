/* Everything that the generated exports, and the expressions in api/spec, may name. */
#pragma once

#include "client/api/copy.h"
#include "client/api/graph.h"
#include "client/api/launch.h"
#include "client/api/memory.h"
#include "client/api/node.h"
#include "client/entry.h"
#include "client/state/session.h"
#include "client/work/stream.h"
#include "generated/client.h"
