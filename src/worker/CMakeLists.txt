file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
# Every handler receives its job, whether or not it needs it.
file(GLOB handlers CONFIGURE_DEPENDS api/*.c)
set_source_files_properties(${handlers} PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
set_source_files_properties(${CMAKE_BINARY_DIR}/generated/worker.c PROPERTIES GENERATED ON)
set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/mirror/kernels.ptx)
set_source_files_properties(mirror/engine.c PROPERTIES OBJECT_DEPENDS ${kernels}
                            COMPILE_DEFINITIONS MIRROR_KERNELS_PATH="${kernels}")
add_executable(yonder-worker ${sources} ${CMAKE_BINARY_DIR}/generated/worker.c)
target_link_libraries(yonder-worker PRIVATE yonder_account yonder_mirror yonder_profile)
set_target_properties(yonder-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${YONDER_PRIVATE})
