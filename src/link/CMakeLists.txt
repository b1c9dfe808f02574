set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL 3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(yonder_link STATIC ${sources})
target_link_libraries(yonder_link PUBLIC yonder_base ${OPENSSL_SSL_LIBRARY} ${OPENSSL_CRYPTO_LIBRARY} ${CMAKE_DL_LIBS})
# The program that hosts the client may have an OpenSSL of its own, so ours is hidden. Ours leaves destructors with
# every thread that has used it, so the library must never be unloaded.
target_link_options(yonder_link INTERFACE LINKER:--exclude-libs,libssl.a:libcrypto.a LINKER:-z,nodelete)

# The two ends of a link that carries no CUDA, for the tests of the server.
foreach(end client worker)
    add_executable(echo_${end} ${PROJECT_SOURCE_DIR}/tests/e2e/echo/${end}.c)
    target_link_libraries(echo_${end} PRIVATE yonder_link)
    set_target_properties(echo_${end} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/e2e)
endforeach()
yonder_unit_test(lanes yonder_link)
yonder_unit_test(records yonder_link)
yonder_unit_test(settings yonder_link)
