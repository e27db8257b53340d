// ducc includes a header of this name for its locks, which guard its cache of plans.
#pragma once

#include <condition_variable>
#include <mutex>

namespace ducc0::detail_threading {

using Mutex = std::mutex;
using UniqueLock = std::unique_lock<std::mutex>;
using LockGuard = std::lock_guard<std::mutex>;
using CondVar = std::condition_variable;

inline thread_local bool in_parallel_region = false;

}  // namespace ducc0::detail_threading
