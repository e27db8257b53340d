/* A kernel that calls into libc, which the loader must refuse. */
#include <stdint.h>
#include <unistd.h>

void increment(void* const* arguments, int64_t first_task, int64_t end_task) {
  int32_t* out = arguments[1];
  for (int64_t i = first_task; i < end_task; ++i) out[i] = getpid();
}
