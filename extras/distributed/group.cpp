// Joining the group, keeping in step with it, and leaving it.
//
// mpirun ends the job when a rank is killed. A rank that catches an error and returns from main
// is harder: MPI_Finalize would wait for the others, while they wait for its gradients. So the
// end of the program answers the roll call too, and the ranks that are waiting throw.
#include "group.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "check.hpp"
#include "transport.hpp"

namespace wick::distributed {
namespace {

// For a process that finds itself alone. If its launcher started several, each would take itself
// for a whole job of one, and all would write one checkpoint. mpirun's count of processes is tried
// before Slurm's, since mpirun may itself have been started by Slurm. SLURM_NTASKS is not tried: it
// is also set in a batch script, which is a single process.
void require_launched_alone() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* launched = std::getenv(name);
    if (launched == nullptr) continue;
    if (std::string_view(launched) == "1") return;
    fail<DistributedError>(
        "the launcher started {} processes ({}), but MPI finds one. Use the mpirun of the MPI that "
        "Wick was built with, or srun with --mpi=pmix.",
        launched, name);
  }
}

// Starting MPI is slow, so it is left alone unless a launcher has set it up: Open MPI's, MPICH's
// or Slurm's. A plain `srun` starts processes without doing so.
bool was_launched() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (std::ranges::any_of(std::array{"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}, is_set)) {
    return true;
  }
  require_launched_alone();
  return false;
}

// Empty if there is none. The ranks compare hashes, and send the words only to explain a mismatch.
std::string find_disagreement(const std::string& call) {
  if (!is_connected()) return {};
  const std::vector<uint64_t> calls = mpi::gather(std::hash<std::string>()(call));
  const auto odd = std::ranges::find_if(calls, [&](uint64_t other) { return other != calls[0]; });
  if (odd == calls.end()) return {};

  const auto odd_rank = static_cast<int>(odd - calls.begin());
  const std::string first = broadcast_text(call, 0);
  const std::string other = broadcast_text(call, odd_rank);
  return fmt::format(R"(the ranks disagree: rank 0 is at "{}" but rank {} is at "{}".)", first,
                     odd_rank, other);
}

pid_t joined_process = 0;     // only this one is a rank: a forked child inherits its exit handlers
bool owes_roll_call = false;  // at the end, if it was Wick that started MPI

void leave() {
  if (::getpid() != joined_process) return;
  last_roll_call();
  mpi::finish();
}

Place join() {
  const bool wick_starts_mpi = !mpi::is_started();
  if (wick_starts_mpi && !was_launched()) return {};
  const Place place = mpi::join();
  if (place.world_size == 1) require_launched_alone();
  joined_process = ::getpid();
  owes_roll_call = wick_starts_mpi;
  if (wick_starts_mpi) std::atexit(leave);
  if (place.world_size > 1) join_job(place.rank, place.world_size);
  if (std::getenv("OMP_NUM_THREADS") == nullptr) {
    set_num_threads(std::min(get_num_threads(), place.cores));
  }
  return place;
}

const Place& place() {
  static const Place mine = join();
  return mine;
}

}  // namespace

void init() { place(); }
int rank() { return place().rank; }
int world_size() { return place().world_size; }
int local_rank() { return place().local_rank; }
bool is_connected() { return place().is_connected; }

Device local_device() {
  const int turn = local_rank();
  return cuda::is_available() ? Device::cuda(turn % cuda::device_count()) : Device::cpu();
}

void roll_call(const std::string& call) {
  const std::string disagreement = find_disagreement(call);
  if (!disagreement.empty()) throw DistributedError(disagreement);
}

void last_roll_call() {
  if (!std::exchange(owes_roll_call, false)) return;
  while (!find_disagreement("the end of the program").empty()) continue;
}

void abandon_job() { joined_process = 0; }

void sum_on_host(const std::string& call, std::vector<int64_t>& numbers) {
  if (!is_connected()) return;
  roll_call(fmt::format("{} ({} numbers)", call, numbers.size()));
  mpi::sum(reinterpret_cast<std::byte*>(numbers.data()), std::ssize(numbers), DType::int64);
}

std::string broadcast_text(std::string text, int source) {
  if (!is_connected()) return text;
  text.resize(mpi::gather(text.size())[source]);
  mpi::broadcast(reinterpret_cast<std::byte*>(text.data()), std::ssize(text), source);
  return text;
}

}  // namespace wick::distributed
