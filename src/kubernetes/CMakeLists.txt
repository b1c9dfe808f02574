find_program(YONDER_PROTOC protoc-c NO_CMAKE_FIND_ROOT_PATH)
if(SKBUILD OR NOT YONDER_PROTOC)
    message(STATUS "yonder-kubernetes is left out: it needs protoc-c, and is not part of a wheel.")
    return()
endif()
add_custom_command(OUTPUT dra.pb-c.c dra.pb-c.h DEPENDS dra.proto
    COMMAND ${YONDER_PROTOC} --c_out=. --proto_path=${CMAKE_CURRENT_SOURCE_DIR} dra.proto)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(yonder_kubernetes STATIC ${sources} dra.pb-c.c dra.pb-c.h)
target_include_directories(yonder_kubernetes SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(yonder_kubernetes PUBLIC libevent_openssl.a libevent_extra.a libevent_core.a yonder_pool
                                               libnghttp2.a libprotobuf-c.a)
add_executable(yonder-kubernetes main.c)
target_link_libraries(yonder-kubernetes PRIVATE yonder_kubernetes)
set_target_properties(yonder-kubernetes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${YONDER_BIN})
yonder_unit_test(claims yonder_kubernetes)
