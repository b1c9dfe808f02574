file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(yonder_base STATIC ${sources})
target_link_libraries(yonder_base PUBLIC Threads::Threads PRIVATE libzstd.a liblz4.a)
