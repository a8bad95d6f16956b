// Tracks the job that this process belongs to, and gives each rank its own random number generator.
// job.hpp explains the design.
#include "job.hpp"

#include <atomic>
#include <mutex>

#include "random.hpp"

namespace wick::data {
namespace {

std::atomic<const Job*> joined = nullptr;

// A program may load a checkpoint before it joins its job. At that point it does not know its rank,
// so the saved generators of all ranks are kept until `join` can choose among them.
struct LastRestored {
  std::mutex mutex;
  std::vector<RandomState> generators;
};

LastRestored& last_restored() {
  static auto& last = *new LastRestored();  // never destroyed, so a load may come after main
  return last;
}

// Switches from rank 0's saved generator to this rank's. If the generator has been reseeded or
// used since the load, it is left unchanged.
void take_own_generator(const std::vector<RandomState>& saved, int rank) {
  if (rank < std::ssize(saved) && get_rng_state() == saved[0]) set_rng_state(saved[rank]);
}

}  // namespace

const Job& Job::current() {
  static const Job& alone = *new Job();  // never destroyed, so a save may come after main
  const Job* job = joined;
  return job != nullptr ? *job : alone;
}

void Job::join(const Job& job) {
  joined = &job;
  const std::lock_guard lock(last_restored().mutex);
  take_own_generator(last_restored().generators, job.rank());
}

void Job::separate_generators(const std::string& call) const {
  const std::vector<RandomState> generators = gather_generators(call);
  const auto [seed, offset] = generators[rank()];
  for (int lower = 0; lower < rank(); ++lower) {
    if (generators[lower].seed == seed)
      return set_rng_state({seed_of_stream(seed, rank()), offset});
  }
}

void Job::restore_generators(const std::string& call, const std::vector<RandomState>& saved) const {
  take_own_generator(saved, rank());
  separate_generators(call);
  const std::lock_guard lock(last_restored().mutex);
  last_restored().generators = saved;
}

}  // namespace wick::data
