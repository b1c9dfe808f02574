cmake_minimum_required(VERSION 3.22)
project(yonder VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The build folder has the installed layout, so programs find their parts relative to themselves.
set(YONDER_BIN ${CMAKE_BINARY_DIR}/bin)
set(YONDER_CLIENT_LIB ${CMAKE_BINARY_DIR}/lib/yonder/client)
set(YONDER_PRIVATE ${CMAKE_BINARY_DIR}/lib/yonder)

# scripts/setup puts here what the machine's own toolkit lacks.
set(fetched ${PROJECT_SOURCE_DIR}/.deps/cuda)
if(SKBUILD)
    # pip has fetched the headers, and a wheel needs no nvcc.
    execute_process(COMMAND ${Python3_EXECUTABLE} -c "import nvidia.cu13 as cuda; print(cuda.__path__[0], end='')"
                    OUTPUT_VARIABLE fetched COMMAND_ERROR_IS_FATAL ANY)
    set(YONDER_CUDA ${fetched})
endif()
find_path(YONDER_CUDA bin/nvcc PATHS ${fetched} ENV CUDA_HOME /usr/local/cuda NO_DEFAULT_PATH
          DOC "A CUDA 13 toolkit: include/cuda.h and bin/nvcc")
if(NOT YONDER_CUDA)
    message(FATAL_ERROR "Found no CUDA toolkit with nvcc. Run `make setup`, or set CUDA_HOME.")
endif()
# cuda.h and nvml.h are the newest, whatever nvcc's version, so that a server with a new driver offers all that it has.
find_path(YONDER_DRIVER_INCLUDE cudaTypedefs.h PATHS ${PROJECT_SOURCE_DIR}/.deps/cudart/include ${YONDER_CUDA}/include
          NO_DEFAULT_PATH NO_CACHE)
find_path(YONDER_NVML_HEADERS nvml.h PATHS ${PROJECT_SOURCE_DIR}/.deps/nvml/nvidia/cu13/include ${YONDER_CUDA}/include
          NO_DEFAULT_PATH NO_CACHE)
if(NOT YONDER_NVML_HEADERS)
    message(FATAL_ERROR "Found no nvml.h. Run `make setup`.")
endif()
option(YONDER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(YONDER_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)

add_compile_definitions(_GNU_SOURCE YONDER_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow $<$<NOT:$<BOOL:${SKBUILD}>>:-Werror>)
include_directories(src)
include_directories(SYSTEM ${YONDER_DRIVER_INCLUDE} ${YONDER_NVML_HEADERS} ${YONDER_CUDA}/include)
if(YONDER_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=undefined -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
elseif(YONDER_SANITIZE_THREADS)
    add_compile_options(-fsanitize=thread -Wno-tsan)
    add_link_options(-fsanitize=thread)
endif()

# Before glibc 2.34 these are libraries of their own. They come last, since the static libraries need them too.
set(CMAKE_C_STANDARD_LIBRARIES "-Wl,--push-state,--as-needed -lpthread -ldl -lrt -lm -Wl,--pop-state")
add_library(newer_glibc OBJECT packaging/portable/newer_glibc.c)
if(YONDER_PORTABLE)
    include_directories(SYSTEM ${OPENSSL_ROOT_DIR}/include)
    link_libraries(newer_glibc)
    # Five programs hold OpenSSL, and use only a part of it.
    add_link_options(LINKER:--gc-sections)
    # A launch passes through dozens of small functions in many files, which only the linker can inline. With one
    # partition, the code finds the local symbols that .incbin defines. GCC would otherwise clear a job with `rep stos`,
    # which starts slowly.
    set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
    add_compile_options(-mstringop-strategy=libcall)
    add_link_options(-flto-partition=one)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
set(Python3_ROOT_DIR ${PROJECT_SOURCE_DIR}/.deps/venv)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
enable_testing()

# yonder_unit_test(NAME LIBRARIES...), called in src/PART, builds tests/unit/PART/NAME.c with cmocka and registers it
# with CTest.
function(yonder_unit_test name)
    get_filename_component(part ${CMAKE_CURRENT_SOURCE_DIR} NAME)
    add_executable(test_${name} ${PROJECT_SOURCE_DIR}/tests/unit/${part}/${name}.c)
    target_link_libraries(test_${name} PRIVATE cmocka ${ARGN})
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/unit)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endfunction()

file(GLOB parts CONFIGURE_DEPENDS api/CMakeLists.txt src/*/CMakeLists.txt tests/*/CMakeLists.txt
     apps/*/CMakeLists.txt integrations/*/CMakeLists.txt examples/CMakeLists.txt bench/CMakeLists.txt)
foreach(part ${parts})
    get_filename_component(folder ${part} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
add_subdirectory(packaging)
