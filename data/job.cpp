// Which job this process belongs to. job.hpp has the idea.
#include "job.hpp"

#include <atomic>

namespace wick::data {
namespace {

std::atomic<const Job*> joined = nullptr;

}  // namespace

const Job& Job::current() {
  static const Job& alone = *new Job();  // never destroyed, so a save may come after main
  const Job* job = joined;
  return job != nullptr ? *job : alone;
}

Tensor& Job::generators_set_aside() {
  thread_local Tensor generators;
  return generators;
}

void Job::set_current(const Job& job) { joined = &job; }

}  // namespace wick::data
