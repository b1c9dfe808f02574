file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(yonder_profile STATIC ${sources})
target_link_libraries(yonder_profile PUBLIC yonder_base)

file(GLOB sources CONFIGURE_DEPENDS report/*.c)
add_library(yonder_profile_report STATIC ${sources})
# base/text.c reads UTF-8 with OpenSSL, which comes with the link.
target_link_libraries(yonder_profile_report PUBLIC yonder_profile yonder_link)

add_library(yonder-nvtx MODULE nvtx/nvtx.c)
target_link_libraries(yonder-nvtx PRIVATE yonder_profile)
target_link_options(yonder-nvtx PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(yonder-nvtx PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${YONDER_PRIVATE})
set(root .)
if(SKBUILD)
    set(root ${SKBUILD_DATA_DIR})
endif()
install(TARGETS yonder-nvtx DESTINATION ${root}/lib/yonder COMPONENT common)
