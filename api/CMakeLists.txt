set(generated ${CMAKE_BINARY_DIR}/generated)
file(GLOB inputs CONFIGURE_DEPENDS spec/*.api generator/*.py protocol.h)
set(outputs opcodes.h calls.c remote.h submit.h client.h client.c driver.h worker.h worker.c coverage.md)
list(TRANSFORM outputs PREPEND ${generated}/)
add_custom_command(OUTPUT ${outputs}
    COMMAND Python3::Interpreter -B -m generator ${YONDER_DRIVER_INCLUDE} ${generated}
    DEPENDS ${inputs} ${YONDER_DRIVER_INCLUDE}/cuda.h
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Generating the marshalling")
add_custom_target(yonder_generated DEPENDS ${outputs})
if(NOT SKBUILD)
    install(FILES ${generated}/coverage.md DESTINATION share/doc/yonder)
endif()
