file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(yonder ${sources})
target_link_libraries(yonder PRIVATE yonder_mirror yonder_job yonder_plan yonder_profile_report yonder_server libinih.a
                      libncursesw.a libtinfo.a)
set_target_properties(yonder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${YONDER_BIN})
add_dependencies(yonder yonder-nvtx)
