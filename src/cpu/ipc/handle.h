/* Memory and events that processes share. A handle is a voucher for a memfd of the process that made it. */
#pragma once

#include "cpu/stream/event.h"

/* These do nothing for an event that is not shared. */

/* Tells the other processes of the record that `event->task` has just become. */
CUresult ipc_event_publish(CUevent event);

/* Makes `event->task` stand for the latest record by any process. */
CUresult ipc_event_refresh(CUevent event);

void ipc_event_close(CUevent event);
