# Builds with this machine's compiler against glibc 2.28 and a current OpenSSL, so that the programs run on RHEL 8,
# Ubuntu 20.04 and all that is newer. `scripts/setup --package` makes the folder that is named here.
get_filename_component(portable ${CMAKE_CURRENT_LIST_DIR}/../../.deps/portable ABSOLUTE)
if(NOT EXISTS ${portable}/installed)
    message(FATAL_ERROR "Found no glibc 2.28 to build against in ${portable}. Run `scripts/setup --package`.")
endif()
set(CMAKE_SYSROOT ${portable}/x86_64-conda-linux-gnu/sysroot)
set(OPENSSL_ROOT_DIR ${portable})
set(YONDER_PORTABLE ON)

# Debian's compiler looks beside itself for glibc's libraries and start files before it looks in the sysroot.
set(CMAKE_C_FLAGS_INIT "-B${CMAKE_SYSROOT}/usr/lib64")
