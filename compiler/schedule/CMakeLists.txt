td_library(td_schedule)
target_link_libraries(td_schedule PUBLIC td_cost)
