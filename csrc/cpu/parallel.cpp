#include "cpu/parallel.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <algorithm>
#include <exception>
#include <mutex>
#include <stdexcept>

namespace lowlight::cpu {
namespace {

constexpr int64_t kElementsPerThread = 16384;

using Callback = void (*)(int64_t begin, int64_t end, void* job);
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, Callback, void* job);
ParallelFor host_parallel_for = nullptr;

struct Job {
  const std::function<void(int64_t, int64_t)>& body;
  std::mutex mutex{};
  std::exception_ptr error{};
};

// Exceptions must not cross the C interface.
void run_range(int64_t begin, int64_t end, void* pointer) {
  Job& job = *static_cast<Job*>(pointer);
  try {
    job.body(begin, end);
  } catch (...) {
    const std::lock_guard<std::mutex> lock(job.mutex);
    job.error = std::current_exception();
  }
}

void* find_loaded(const std::string& library, const char* name) {
#ifdef _WIN32
  const HMODULE handle = GetModuleHandleA(library.c_str());
  return handle ? reinterpret_cast<void*>(GetProcAddress(handle, name)) : nullptr;
#else
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle ? dlsym(handle, name) : nullptr;
#endif
}

}  // namespace

void borrow_threads(const std::string& library) {
  void* symbol = find_loaded(library, "torch_parallel_for");
  host_parallel_for = reinterpret_cast<ParallelFor>(symbol);
  if (!symbol) throw std::runtime_error("torch_parallel_for is not in " + library);
}

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t grain = std::max<int64_t>(1, kElementsPerThread / std::max<int64_t>(1, cost));
  if (!host_parallel_for || count <= grain) return body(0, count);
  Job job{body};
  if (host_parallel_for(0, count, grain, run_range, &job) != 0) {
    throw std::runtime_error("torch_parallel_for failed");
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace lowlight::cpu
