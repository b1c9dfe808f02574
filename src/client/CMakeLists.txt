file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
set_source_files_properties(${CMAKE_BINARY_DIR}/generated/client.c PROPERTIES GENERATED ON)
add_library(yonder_client SHARED ${sources} ${CMAKE_BINARY_DIR}/generated/client.c)
target_link_libraries(yonder_client PRIVATE yonder_job yonder_mirror yonder_profile libnettle.a libjansson.a)
# nodelete: its threads and its handler for exit outlive a dlclose.
target_link_options(yonder_client PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(yonder_client PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${YONDER_CLIENT_LIB})

yonder_unit_test(layout yonder_base)
target_sources(test_layout PRIVATE nccl/layout.c)
