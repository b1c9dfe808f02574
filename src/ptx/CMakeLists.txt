# The files of device/ become one text that compile/compile.c embeds and puts in front of every kernel.
set(prelude "")
foreach(name texture abi integer float memory)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device/${name}.h)
    file(READ device/${name}.h text)
    string(REGEX REPLACE "\n#(include|pragma once)[^\n]*" "" text "${text}")
    string(APPEND prelude "${text}")
endforeach()
set(prelude_path ${CMAKE_CURRENT_BINARY_DIR}/prelude.txt)
file(CONFIGURE OUTPUT ${prelude_path} CONTENT "@prelude@" @ONLY)

# It also embeds the hashes of the translator's own files, since a cached kernel is good for this translator only.
file(GLOB_RECURSE translator RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.c *.h)
set(hashes_path ${CMAKE_CURRENT_BINARY_DIR}/hashes.txt)
add_custom_command(OUTPUT ${hashes_path} DEPENDS ${translator} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ${CMAKE_COMMAND} -E sha256sum ${translator} > ${hashes_path})
set_source_files_properties(compile/compile.c PROPERTIES OBJECT_DEPENDS "${prelude_path};${hashes_path}"
    COMPILE_DEFINITIONS "PTX_PRELUDE_PATH=\"${prelude_path}\";PTX_HASHES_PATH=\"${hashes_path}\"")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(yonder_ptx STATIC ${sources})
target_link_libraries(yonder_ptx PUBLIC yonder_base PRIVATE libnettle.a m ${CMAKE_DL_LIBS})

yonder_unit_test(ptx_printing yonder_ptx)
yonder_unit_test(ptx_refusals yonder_ptx)

# ptx_kernel_test(NAME FILE FLAGS...) runs the kernels of tests/unit/ptx/kernels/FILE.cu as nvcc compiles them with FLAGS.
add_executable(test_ptx_kernels ${PROJECT_SOURCE_DIR}/tests/unit/ptx/ptx_kernels.c)
target_link_libraries(test_ptx_kernels PRIVATE cmocka yonder_ptx)
function(ptx_kernel_test name file)
    set(folder ${PROJECT_SOURCE_DIR}/tests/unit/ptx/kernels)
    add_custom_command(OUTPUT ${name}.fatbin DEPENDS ${folder}/${file}.cu ${folder}/test.h
                       COMMAND ${YONDER_CUDA}/bin/nvcc -fatbin ${ARGN} ${folder}/${file}.cu -o ${name}.fatbin)
    target_sources(test_ptx_kernels PRIVATE ${name}.fatbin)
    add_test(NAME ptx_${name} COMMAND test_ptx_kernels ${name}.fatbin)
    set_tests_properties(ptx_${name} PROPERTIES TIMEOUT 120)
endfunction()
ptx_kernel_test(language language -arch=compute_75 -lineinfo)
ptx_kernel_test(language_debug language -arch=compute_75 -G)
ptx_kernel_test(threads threads -arch=compute_75)
ptx_kernel_test(libraries libraries -arch=compute_75)
ptx_kernel_test(libraries_sm80 libraries -arch=compute_80)
