file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(yonder_pool STATIC ${sources})
target_link_libraries(yonder_pool PUBLIC yonder_link libjansson.a)
yonder_unit_test(placement yonder_pool)
