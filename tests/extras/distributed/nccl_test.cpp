// How a rank ends when it uses NCCL, and when NCCL's network fails. It runs on the emulator, with
// unreliable_nccl.cpp in NCCL's place.
#include <chrono>
#include <thread>

#include "scratch.hpp"
#include "testing.hpp"

namespace {

struct Ending {
  int status;
  std::string output;
};

// Runs one of the hidden cases below as a job of one rank.
Ending run_rank(const std::string& tag) {
  const Scratch scratch;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  const std::string command = "mpirun -n 1 '" + self + "' '" + tag + "'";
  const int status = std::system((command + " > '" + scratch.path("log") + "' 2>&1").c_str());
  return {status, scratch.read("log")};
}

}  // namespace

TEST_CASE("one sum", "[.sound]") {
  const Tensor x = ones({3});
  distributed::all_reduce(x);
  CHECK_THAT(x, Equals({1, 1, 1}));
}

TEST_CASE("two sums, the second of which never ends", "[.faulty]") {
  const Tensor x = ones({3});
  distributed::all_reduce(x);
  distributed::all_reduce(x);
  // The emulator's stream cannot hang, so this loop stands for a wait that would.
  const auto wait_for_ever = [&] {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) x.cpu();
  };
  CHECK_THROWS_WITH(wait_for_ever(), Mentions("reach the other ranks", "the cable is out"));
  CHECK_THROWS_AS(x.cpu(), distributed::DistributedError);
  CHECK_THROWS_AS(distributed::all_reduce(x), distributed::DistributedError);
  // Even a collective that needs no GPU would wait for ranks that are stuck.
  CHECK_THROWS_WITH(distributed::all_reduce(ones({3}, {.device = Device::cpu()})),
                    Mentions("cable"));
}

TEST_CASE("a rank lets go of NCCL before NCCL is unloaded") {
  const auto [status, output] = run_rank("[sound]");
  CHECK(status == 0);
  CHECK_THAT(output, Mentions("the communicator is aborted\nNCCL is unloaded"));
}

TEST_CASE("a network fault is an error at every later read, and ends the job") {
  const auto [status, output] = run_rank("[faulty]");
  CHECK(status != 0);
  CHECK_THAT(output, Mentions("the communicator is aborted", "All tests passed"));
}
