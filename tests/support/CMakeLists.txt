# The two ends of a link that carries no CUDA, for the tests of the server.
foreach(end client worker)
    add_executable(echo_${end} echo/${end}.c)
    target_link_libraries(echo_${end} PRIVATE yonder_account)
endforeach()

# What the tests put in place of NVIDIA's libraries.
file(GLOB mocks CONFIGURE_DEPENDS mocks/*.c)
foreach(source ${mocks})
    get_filename_component(name ${source} NAME_WE)
    add_library(${name} MODULE ${source})
    set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET default)
endforeach()
foreach(name fragile_driver stalling_driver)
    target_link_libraries(${name} PRIVATE -Wl,--no-as-needed yonder_cpu)
endforeach()

# The tests compile these when they need them. The targets give the linter their flags.
add_executable(restrict restrict.c)
add_executable(relay relay.c)
target_link_libraries(relay PRIVATE Threads::Threads)
