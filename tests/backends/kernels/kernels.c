/* The CPU's test kernels. kernels.ptx has the first two for CUDA. Each task is one element. */
#include <math.h>
#include <stdint.h>

/* out = in + 1 */
void increment(void* const* arguments, int64_t first_task, int64_t end_task) {
  const int32_t* in = arguments[0];
  int32_t* out = arguments[1];
  for (int64_t i = first_task; i < end_task; ++i) out[i] = in[i] + 1;
}

/* out = a < b */
void less(void* const* arguments, int64_t first_task, int64_t end_task) {
  const int32_t* a = arguments[0];
  const int32_t* b = arguments[1];
  uint8_t* out = arguments[2];
  for (int64_t i = first_task; i < end_task; ++i) out[i] = a[i] < b[i];
}

/* out = exp(in) / 1024, with a constant and a call into libm. */
void scaled_exp(void* const* arguments, int64_t first_task, int64_t end_task) {
  const float* in = arguments[0];
  float* out = arguments[1];
  for (int64_t i = first_task; i < end_task; ++i) out[i] = expf(in[i]) / 1024;
}
