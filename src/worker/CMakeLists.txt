file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
# Every handler receives its job, whether or not it needs it.
file(GLOB handlers CONFIGURE_DEPENDS api/*.c)
set_source_files_properties(${handlers} PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
set_source_files_properties(${CMAKE_BINARY_DIR}/generated/worker.c PROPERTIES GENERATED ON)
set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/mirror/kernels.ptx)
set_source_files_properties(mirror/engine.c PROPERTIES OBJECT_DEPENDS ${kernels}
                            COMPILE_DEFINITIONS MIRROR_KERNELS_PATH="${kernels}")
set(digest ${CMAKE_CURRENT_SOURCE_DIR}/move/digest.ptx)
set_source_files_properties(move/digest.c PROPERTIES OBJECT_DEPENDS ${digest}
                            COMPILE_DEFINITIONS DIGEST_KERNEL_PATH="${digest}")
set(probe ${CMAKE_CURRENT_SOURCE_DIR}/move/heap.ptx)
set_source_files_properties(move/heap.c PROPERTIES OBJECT_DEPENDS ${probe} COMPILE_DEFINITIONS HEAP_KERNEL_PATH="${probe}")
add_executable(yonder-worker ${sources} ${CMAKE_BINARY_DIR}/generated/worker.c)
target_link_libraries(yonder-worker PRIVATE yonder_account yonder_mirror yonder_profile)
# The driver is to find addresses/steering.c's mmap and addresses/heaps.c's ioctl before the C library's.
target_link_options(yonder-worker PRIVATE LINKER:--export-dynamic-symbol=mmap LINKER:--export-dynamic-symbol=mmap64
                    LINKER:--export-dynamic-symbol=ioctl)
set_target_properties(yonder-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${YONDER_PRIVATE})

yonder_unit_test(journal yonder_wire)
target_sources(test_journal PRIVATE journal/journal.c journal/rules.c)

yonder_unit_test(graph_memory yonder_wire)
target_sources(test_graph_memory PRIVATE journal/graph_memory.c)

yonder_unit_test(addresses yonder_wire)
target_sources(test_addresses PRIVATE addresses/fillers.c addresses/steering.c)

yonder_unit_test(graph_fillers yonder_wire)
target_sources(test_graph_fillers PRIVATE addresses/graph_fillers.c)

yonder_unit_test(heaps yonder_wire)
target_sources(test_heaps PRIVATE addresses/heaps.c)

yonder_unit_test(symbols yonder_base)
target_sources(test_symbols PRIVATE move/symbols.c)
function(symbols_test_input output)
    set(source ${PROJECT_SOURCE_DIR}/tests/unit/worker/variables.cu)
    add_custom_command(OUTPUT ${output} DEPENDS ${source} COMMAND ${YONDER_CUDA}/bin/nvcc ${ARGN} ${source} -o ${output})
    target_sources(test_symbols PRIVATE ${output})
endfunction()
symbols_test_input(variables.cubin -cubin -arch=sm_90)
symbols_test_input(variables.ptx -ptx -arch=sm_90)
symbols_test_input(variables.fatbin -fatbin -gencode arch=compute_90,code=sm_90 -Xfatbin -compress-all)
symbols_test_input(heap.cubin -cubin -arch=sm_90 -DHEAP)
symbols_test_input(relocatable.cubin -cubin -arch=sm_90 -rdc=true)
