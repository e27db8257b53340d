td_library(td_harness)
target_link_libraries(td_harness PUBLIC td_proto)
add_dependencies(td_harness tensord)
# In a unity file GCC takes it for a header, and objects to members of anonymous types.
set_source_files_properties(relay.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
