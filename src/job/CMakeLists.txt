file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(yonder_job STATIC ${sources})
target_link_libraries(yonder_job PUBLIC yonder_pool)
# Debian's static Jansson reads `stdin` in a way that only a program may, so libraries give it one of their own.
target_link_options(yonder_job INTERFACE $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>:LINKER:--wrap=stdin>)
