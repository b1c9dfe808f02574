set(generated ${CMAKE_BINARY_DIR}/generated)
set(outputs ${generated}/nvml_table.c ${generated}/nvml_remote.h ${generated}/nvml_exports.c)
add_custom_command(OUTPUT ${outputs}
    # pip gives a build its requirements through this variable too.
    COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/api:$ENV{PYTHONPATH}
            ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/protocol/generate.py ${YONDER_NVML_HEADERS} ${generated}
    DEPENDS protocol/generate.py protocol/queries.txt protocol/api.h ${PROJECT_SOURCE_DIR}/api/generator/header.py
            ${YONDER_NVML_HEADERS}/nvml.h
    COMMENT "Generating NVML's forwarding")

# Programs call the functions that NVIDIA has deprecated, and older drivers lack their successors.
add_compile_options(-Wno-deprecated-declarations)

add_library(yonder_nvml_query STATIC protocol/query.c ${generated}/nvml_table.c)

file(GLOB sources CONFIGURE_DEPENDS library/*.c)
add_library(nvidia-ml SHARED ${sources} ${generated}/nvml_exports.c)
target_link_libraries(nvidia-ml PRIVATE yonder_nvml_query yonder_job)
target_link_options(nvidia-ml PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic LINKER:--no-undefined)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${YONDER_CLIENT_LIB})

file(GLOB sources CONFIGURE_DEPENDS worker/*.c)
add_executable(yonder-nvml-worker ${sources})
target_link_libraries(yonder-nvml-worker PRIVATE yonder_nvml_query yonder_account)
set_target_properties(yonder-nvml-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${YONDER_PRIVATE})

file(GLOB sources CONFIGURE_DEPENDS smi/*.c)
add_executable(nvidia-smi ${sources})
target_link_libraries(nvidia-smi PRIVATE nvidia-ml yonder_base)
set_target_properties(nvidia-smi PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${YONDER_CLIENT_LIB}/bin)
