file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(yonder_plan STATIC ${sources})
target_link_libraries(yonder_plan PUBLIC yonder_server libz.a Threads::Threads)
