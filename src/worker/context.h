/* Contexts: which one each of the worker's threads has, and their ends. */
#pragma once

#include "wire/call.h"

/* For every thread that calls the driver. Its calls are then never forbidden by a capture, unless a frame says so. */
void context_prepare_thread(void);

/* Returns the mode that the thread had. */
CUstreamCaptureMode context_set_capture_mode(CUstreamCaptureMode mode);

/* Makes the context current, or none. Returns the one that was. */
CUcontext context_enter(CUcontext context);

/* For the stream of the call that is being served. Null if there is none. */
CUcontext context_of_stream(CUstream stream);

/* Negative for a null or broken context. */
CUdevice context_device(CUcontext context);

/* Records a new event, which the caller destroys, behind the present work of that stream. */
CUresult context_mark(CUstream stream, CUevent *marker);

/* The legacy stream counts as capturing while a stream that it waits for is. */
bool context_is_capturing(CUstream stream);

/* Creates the first device's primary context before any client has asked for it, and gives it up. */
void context_warm(void);
void context_cool(void);

/* For a context whose streams will never move again. */
void context_abandon_copies(CUcontext context);
