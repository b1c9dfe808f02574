/* Makes JAX use the client's devices on a machine that has none of NVIDIA's device files.
 *
 * From release 0.4.35 at the latest, JAX leaves out its CUDA back end, in silence and whatever JAX_PLATFORMS says,
 * unless one of the paths in jax._src.hardware_utils._NVIDIA_GPU_DEVICES exists. Its CUDA plugin loads the driver and
 * calls cuInit before JAX looks, so the client adds a path that does exist to that list. JAX then chooses as it does
 * beside a local GPU.
 *
 * The other ways fail for some users: making /dev/nvidiactl needs privileges or user namespaces, and a plugin on
 * PYTHONPATH or a library in LD_PRELOAD is lost when a job's script sets that variable. */
#pragma once

/* Does nothing unless the calling thread is running a Python interpreter and holds its lock. */
void jax_reveal_devices(void);
