/* Puts the client's functions in the place of those of NVIDIA's libcupti, which cannot see a remote GPU.
 *
 * A library of the same name would not be loaded: PyTorch finds its own copy through an RPATH, which comes before
 * LD_LIBRARY_PATH, and JAX opens its own by its full path. LD_PRELOAD would reach every program of a run, and is lost
 * when a job's script sets it. So each function of a loaded libcupti gets a jump as its first instruction, in this
 * process's private copy of those pages. The few that need no driver stay as they are, and answer for the release that
 * the program was built with. */
#pragma once

/* Redirects each libcupti that has been loaded since the last call. YONDER_KEEP_CUPTI=1 turns it off. */
void redirect_cupti(void);
