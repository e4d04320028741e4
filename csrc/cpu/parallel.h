// Threads are borrowed from the host library: a pool of our own would compete with its workers.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace lowlight::cpu {

// Finds `torch_parallel_for` through a shared library that is already loaded. If that fails, it
// throws, and all work runs on the calling thread.
void borrow_threads(const std::string& library);

// Calls `body(begin, end)` on disjoint ranges that cover [0, count). An item handles about
// `cost` elements; jobs too small to gain from threads stay on the calling one.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body);

}  // namespace lowlight::cpu
