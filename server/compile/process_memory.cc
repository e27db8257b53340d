#include "server/compile/process_memory.h"

#include <unistd.h>

#include <fstream>
#include <string>

namespace tensord::server {

ProcessMemory MemoryOfProcess(pid_t pid) {
  int64_t total = 0, resident = 0, shared = 0, text = 0, libraries = 0, data = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> total >> resident >> shared >> text >>
      libraries >> data;
  const int64_t page_bytes = sysconf(_SC_PAGESIZE);
  return {.resident_bytes = (resident - shared) * page_bytes, .data_bytes = data * page_bytes};
}

}  // namespace tensord::server
