file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(yonder_cpu SHARED ${sources})
target_link_libraries(yonder_cpu PRIVATE yonder_ptx m)
# -Bsymbolic: the driver's calls to its own cu* functions must not reach another driver in the process.
# nodelete: its threads outlive a dlclose.
target_link_options(yonder_cpu PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(yonder_cpu PROPERTIES OUTPUT_NAME yonder-cpu LIBRARY_OUTPUT_DIRECTORY ${YONDER_PRIVATE}
                      C_VISIBILITY_PRESET default LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

foreach(name cpu_graphs cpu_ipc cpu_kernels cpu_memory cpu_streams cpu_textures)
    yonder_unit_test(${name} yonder_cpu Threads::Threads)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT XDG_CACHE_HOME=${CMAKE_BINARY_DIR}/tests/cache)
endforeach()
yonder_unit_test(cpu_loading ${CMAKE_DL_LIBS})
target_compile_definitions(test_cpu_loading PRIVATE CPU_DRIVER="$<TARGET_FILE:yonder_cpu>")
add_dependencies(test_cpu_loading yonder_cpu)
