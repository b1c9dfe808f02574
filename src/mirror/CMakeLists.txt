file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(yonder_mirror STATIC ${sources})
target_link_libraries(yonder_mirror PUBLIC yonder_base)
yonder_unit_test(mirror yonder_mirror)
