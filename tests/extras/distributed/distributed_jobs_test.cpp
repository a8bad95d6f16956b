// Whole jobs, started with mpirun as a user starts them, in which ranks can fail and be killed.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "scratch.hpp"
#include "testing.hpp"

namespace {

std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) throw std::runtime_error("run this suite through `meson test`");
  return value;
}

// Gives the exit code. All that the command prints goes to the file "log".
int run(const Scratch& scratch, const std::string& command) {
  const std::string line = "cd '" + scratch.folder() + "' && " + command + " > log 2>&1";
  return WEXITSTATUS(std::system(line.c_str()));
}

// Runs the hidden case below in two ranks.
int run_job(const Scratch& scratch, const std::string& fate) {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  return run(scratch, "WICK_FATE=" + fate + " mpirun -n 2 '" + self + "' '[victim]'");
}

// The system kills this process as soon as it writes more than this to a file.
void limit_files_to(rlim_t bytes) {
  const rlimit no_core{0, 0};
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_FSIZE, &limit);
}

void fork_a_child_that_exits() {
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  waitpid(child, nullptr, 0);
}

}  // namespace

TEST_CASE("six steps, each of them saved, with trouble in the fourth", "[.victim]") {
  const std::string fate = setting("WICK_FATE");
  manual_seed(0);
  nn::Sequential net{nn::Dropout(0.5), nn::Linear(64, 64)};
  optim::Adam adam(net.parameters());
  data::Position position;
  const data::Checkpoint checkpoint("run",
                                    {{"model", net}, {"optimizer", adam}, {"position", position}});
  if (fate != "joins_late") distributed::init();
  checkpoint.resume();
  const distributed::DataParallel parallel(net, adam);

  for (; position.epoch < 6; checkpoint.save()) {
    adam.zero_grad();
    net(ones({2, 64})).square().mean().backward();
    if (++position.epoch == 4) {
      if (fate == "killed" && distributed::rank() == 1) std::raise(SIGKILL);
      if (fate == "forks" && distributed::rank() == 1) fork_a_child_that_exits();
      if (fate == "returns" && distributed::rank() == 1) return;
      if (fate == "killed_saving" && distributed::rank() == 0) limit_files_to(4096);
    }
    parallel.step(2);
  }
}

TEST_CASE("a split with no seed, saved", "[.unseeded]") {
  save_npy("split.npy", data::Dataset{arange(100), arange(100)}.split(0.5).test.y);
}

TEST_CASE("a rank that dies ends the job with an error, and the checkpoint is whole", "[jobs]") {
  const Scratch unbroken;
  REQUIRE(run_job(unbroken, "none") == 0);

  for (const std::string fate : {"killed", "returns", "killed_saving"}) {
    const Scratch scratch;
    CHECK(run_job(scratch, fate) != 0);
    INFO(fate + ": " + scratch.read("log"));
    if (fate == "returns") CHECK_THAT(scratch.read("log"), Mentions("the ranks disagree"));
    CHECK(load_safetensors(scratch.path("run"))["position.epoch"].item<int64_t>() == 3);
    CHECK(run_job(scratch, fate == "killed" ? "joins_late" : "none") == 0);
    CHECK((scratch.read("run") == unbroken.read("run")));
  }
}

TEST_CASE("a rank's child process may end before the job does", "[jobs]") {
  CHECK(run_job(Scratch(), "forks") == 0);
}

TEST_CASE("the launcher of another MPI is an error, not many jobs of one", "[jobs]") {
  const Scratch scratch;
  const std::string example = "'" + setting("WICK_EXAMPLES") + "/data_parallel' --device cpu";
  CHECK(run(scratch, "PMI_RANK=1 PMI_SIZE=2 " + example) != 0);
  CHECK_THAT(scratch.read("log"), Mentions("started 2 processes", "mpirun"));
}

TEST_CASE("tasks that srun started without MPI are an error, and a batch script is not", "[jobs]") {
  const Scratch scratch;
  write_mnist_part(scratch, "train", 20);
  write_mnist_part(scratch, "t10k", 20);
  const std::string example =
      " '" + setting("WICK_EXAMPLES") + "/data_parallel' --device cpu --data . --epochs 0";
  CHECK(run(scratch, "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4" + example) != 0);
  CHECK_THAT(scratch.read("log"), Mentions("started 4 processes", "--mpi=pmix"));
  CHECK(run(scratch, "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1" + example) == 0);
  CHECK(run(scratch, "SLURM_PROCID=0 SLURM_NTASKS=4" + example) == 0);
}

TEST_CASE("a program that sets no seed draws the same numbers in every run", "[jobs]") {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  const Scratch scratch;
  std::vector<std::string> splits;
  for (int i = 0; i < 2; ++i) {
    REQUIRE(run(scratch, "'" + self + "' '[unseeded]'") == 0);
    splits.push_back(scratch.read("split.npy"));
  }
  CHECK((splits[0] == splits[1]));
}

TEST_CASE("data_parallel learns the same with mpirun as without, and speaks once", "[jobs]") {
  const Scratch scratch;
  write_mnist_part(scratch, "train", 601);
  write_mnist_part(scratch, "t10k", 20);
  const std::string example =
      "'" + setting("WICK_EXAMPLES") + "/data_parallel' --device cpu --data . --epochs 3";

  REQUIRE(run(scratch, example + " --save one") == 0);
  CHECK(scratch.read("log").ends_with("test accuracy 1.0000\n"));
  REQUIRE(run(scratch, "mpirun -n 2 " + example + " --save two --checkpoint run") == 0);
  const std::string log = scratch.read("log");
  CHECK_THAT(log, Mentions("world size 2", "epoch 3", "test accuracy 1.0000\n"));
  for (const char* text : {"epoch 3", "test accuracy"}) CHECK(log.find(text) == log.rfind(text));

  const StateDict two = load_safetensors(scratch.path("two"));
  for (const auto& [name, weights] : load_safetensors(scratch.path("one"))) {
    CHECK((two[name] - weights).abs().max().item<double>() <= 1e-5);
  }

  // The ranks' checkpoint serves one process too.
  REQUIRE(run(scratch, example + " --checkpoint run --save resumed") == 0);
  CHECK((scratch.read("resumed") == scratch.read("two")));

  // Only rank 0 looks at this path, so only it can find the mistake.
  CHECK(run(scratch, "mpirun -n 2 " + example + " --save no/such/folder") != 0);
  CHECK_THAT(scratch.read("log"), Mentions("no/such/folder"));
}
