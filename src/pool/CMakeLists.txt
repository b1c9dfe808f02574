add_library(yonder_pool STATIC policy.c)
target_link_libraries(yonder_pool PUBLIC m)
yonder_unit_test(placement yonder_pool)
