add_library(yonder_account STATIC account.c listener.c peers.c roam.c spill.c swap.c)
target_link_libraries(yonder_account PUBLIC yonder_link)
