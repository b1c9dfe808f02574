file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(yonder_server STATIC ${sources})
target_link_libraries(yonder_server PUBLIC libevent_openssl.a libevent_extra.a libevent_core.a yonder_account yonder_pool
                                           libjansson.a libsqlite3.a libseccomp.a m)
yonder_unit_test(ranks yonder_server)
yonder_unit_test(sharing yonder_server)
yonder_unit_test(swapping yonder_server)
