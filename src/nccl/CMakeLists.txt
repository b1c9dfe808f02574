add_library(nccl-net MODULE library.c)
# nodelete: NCCL closes it with its last communicator, and may keep a pointer to its table.
target_link_options(nccl-net PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(nccl-net PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${YONDER_CLIENT_LIB})
