td_library(td_core FOLDERS base array plan formats)
target_include_directories(td_core PUBLIC ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(td_core PUBLIC absl::flat_hash_map absl::flat_hash_set absl::status
                      absl::statusor absl::strings absl::str_format Threads::Threads
                      PRIVATE nlohmann_json::nlohmann_json)
