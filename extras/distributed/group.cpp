// Joining the process group, checking that its ranks make the same calls, and leaving it.
//
// mpirun ends the job when a rank is killed. A rank that catches an error and returns from main is
// harder: MPI_Finalize would wait for the other ranks, while they wait for its gradients. To avoid
// that deadlock, a rank that exits takes part in agreement checks too, as "the end of the program".
// The waiting ranks see the mismatch, and throw.
#include "group.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "check.hpp"
#include "transport.hpp"

namespace wick::distributed {
namespace {

// Called when a process seems to be the only rank. If its launcher started several, each would run
// as a job of one, and all would write the same checkpoint. mpirun's process count is checked
// before Slurm's, since Slurm may have started mpirun. SLURM_NTASKS is not checked, because it is
// also set in a batch script, which is a single process.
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

// Initializing MPI is slow, so it is skipped unless a launcher (Open MPI's, MPICH's or Slurm's) has
// set up MPI's environment. A plain `srun` starts processes without doing so.
bool was_launched() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (std::ranges::any_of(std::array{"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}, is_set)) {
    return true;
  }
  require_launched_alone();
  return false;
}

// Describes how the ranks' calls differ, or returns "" if they agree. The ranks compare hashes, and
// send the full descriptions only to explain a mismatch.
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

// The process that is the rank. A forked child inherits the exit handlers, but must not leave MPI.
pid_t joined_process = 0;
bool must_agree_on_exit = false;  // true if Wick started MPI, until agree_on_exit runs

void leave() {
  if (::getpid() != joined_process) return;
  agree_on_exit();
  mpi::finish();
}

Membership join() {
  const bool wick_starts_mpi = !mpi::is_started();
  if (wick_starts_mpi && !was_launched()) return {};
  const Membership joined = mpi::join();
  if (joined.world_size == 1) require_launched_alone();
  joined_process = ::getpid();
  must_agree_on_exit = wick_starts_mpi;
  if (wick_starts_mpi) std::atexit(leave);
  if (joined.world_size > 1) join_job(joined.rank, joined.world_size);
  if (std::getenv("OMP_NUM_THREADS") == nullptr) {
    set_num_threads(std::min(get_num_threads(), joined.cores));
  }
  return joined;
}

const Membership& membership() {
  static const Membership mine = join();
  return mine;
}

}  // namespace

void init() { membership(); }
int rank() { return membership().rank; }
int world_size() { return membership().world_size; }
int local_rank() { return membership().local_rank; }
bool is_connected() { return membership().is_connected; }

Device local_device() {
  const int turn = local_rank();
  return cuda::is_available() ? Device::cuda(turn % cuda::device_count()) : Device::cpu();
}

void agree_on(const std::string& call) {
  const std::string disagreement = find_disagreement(call);
  if (!disagreement.empty()) throw DistributedError(disagreement);
}

void agree_on_exit() {
  if (!std::exchange(must_agree_on_exit, false)) return;
  while (!find_disagreement("the end of the program").empty()) continue;
}

void abandon_job() { joined_process = 0; }

void sum_on_host(const std::string& call, std::vector<int64_t>& numbers) {
  if (!is_connected()) return;
  agree_on(fmt::format("{} ({} numbers)", call, numbers.size()));
  mpi::sum(reinterpret_cast<std::byte*>(numbers.data()), std::ssize(numbers), DType::int64);
}

std::string broadcast_text(std::string text, int source) {
  if (!is_connected()) return text;
  text.resize(mpi::gather(text.size())[source]);
  mpi::broadcast(reinterpret_cast<std::byte*>(text.data()), std::ssize(text), source);
  return text;
}

}  // namespace wick::distributed
