include_directories(${PROJECT_SOURCE_DIR}/tests/support)

# run.py compiles the baseline when it needs it. This target gives the linter its flags.
add_executable(tcp calls/tcp.c)
target_link_libraries(tcp PRIVATE Threads::Threads)

add_executable(job_mix sharing/job_mix.c)
target_link_libraries(job_mix PRIVATE yonder_pool m)
add_subdirectory(cpu)
