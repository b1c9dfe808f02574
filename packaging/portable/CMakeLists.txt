# `make package` has pip build this in place of the whole project. It compiles nothing: the wheel gets the programs of
# the portable build in YONDER_BUILT, as the tarball does.
cmake_minimum_required(VERSION 3.22)
project(yonder_wheel LANGUAGES NONE)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME wheel)
foreach(component common wheel)
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_COMMAND}\" --install \"${YONDER_BUILT}\"
                  --strip --component ${component} --prefix \"${SKBUILD_DATA_DIR}\")")
endforeach()
install(CODE "file(RENAME \"${SKBUILD_DATA_DIR}/bin/yonder\" \"${SKBUILD_SCRIPTS_DIR}/yonder\")")
