# For `pip install`: names all that is missing at once, in terms of the packages that provide it.
find_package(PkgConfig QUIET)
find_package(absl QUIET)
find_package(Protobuf QUIET)
find_package(nlohmann_json QUIET)
find_package(OpenSSL QUIET)
find_program(Protoc protoc)
if(PkgConfig_FOUND)
  pkg_check_modules(gRPC QUIET grpc++)
  pkg_check_modules(Zip QUIET libzip)
endif()

set(missing "")
foreach(dependency PkgConfig absl Protobuf Protoc gRPC nlohmann_json OpenSSL Zip)
  if(NOT ${dependency}_FOUND AND NOT ${dependency})
    list(APPEND missing ${dependency})
  endif()
endforeach()

if(missing)
  list(JOIN missing ", " missing)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/cmake/list-packages plugin
                  OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(REPLACE "\n" " " packages "${packages}")
  message(FATAL_ERROR "tensord's client is C++, and needs system packages that are missing: "
                      "${missing}. On Debian or Ubuntu:\n"
                      "  sudo apt-get install ${packages}\n"
                      "Then run pip again. Neither LLVM nor a GPU toolkit is needed.")
endif()
