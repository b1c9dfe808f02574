set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL 3 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(yonder_link STATIC ${sources})
target_include_directories(yonder_link SYSTEM PUBLIC ${OPENSSL_INCLUDE_DIR})
target_link_libraries(yonder_link PUBLIC yonder_wire ${OPENSSL_SSL_LIBRARY} ${OPENSSL_CRYPTO_LIBRARY} ${CMAKE_DL_LIBS})
# The program that hosts the client may have an OpenSSL of its own, so ours is hidden. Ours leaves destructors with
# every thread that has used it, so the library must never be unloaded.
target_link_options(yonder_link INTERFACE LINKER:--exclude-libs,libssl.a:libcrypto.a LINKER:-z,nodelete)

yonder_unit_test(bundle_hash yonder_link)
yonder_unit_test(lanes yonder_link)
yonder_unit_test(records yonder_link)
yonder_unit_test(settings yonder_link)
