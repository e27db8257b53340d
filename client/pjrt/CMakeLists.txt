td_library(td_pjrt PRECOMPILE <future>)
td_messages_of(td_pjrt xspace.proto)
target_link_libraries(td_pjrt PUBLIC td_client PRIVATE td_messages)  # For Protocol Buffers.

add_library(tensord_pjrt MODULE main.cc)
set_target_properties(tensord_pjrt PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(tensord_pjrt PRIVATE td_pjrt)

if(APPLE)
  target_link_options(tensord_pjrt PRIVATE LINKER:-exported_symbol,_GetPjrtApi)
else()
  target_link_options(tensord_pjrt PRIVATE LINKER:--as-needed LINKER:--gc-sections LINKER:-z,defs
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  # Some builds of jaxlib load a gRPC of their own, which clashes with a second shared one. Archives
  # that come first satisfy every reference, so the linker drops the shared libraries after them.
  find_library(TENSORD_GRPC_ARCHIVE libgrpc++.a HINTS ${grpcpp_LIBRARY_DIRS})
  if(TENSORD_GRPC_ARCHIVE)
    target_link_libraries(tensord_pjrt PRIVATE td_client -l:libgrpc++.a -l:libgrpc.a -l:libgpr.a
                          -l:libupb.a -l:libaddress_sorting.a ${grpcpp_STATIC_LDFLAGS})
  endif()
endif()

install(TARGETS tensord_pjrt LIBRARY DESTINATION tensord COMPONENT python EXCLUDE_FROM_ALL)
