// The backend of frozen plans (frozen.hpp): the CPU's kernels, with nothing left to decide.
#include <cstring>

#include "float_mode.hpp"
#include "frozen.hpp"
#include "level.hpp"
#include "workspace.hpp"

namespace wick {

namespace {

class RealTimePlan final : public Executable {
 public:
  RealTimePlan(const cpu::Level& level, std::span<const Instruction> instructions) {
    for (const Instruction& instruction : instructions) {
      cpu::Prepared step = level.prepare_short(instruction);
      needs_workspace_ = needs_workspace_ || !step;
      steps_.push_back(step ? std::move(step) : level.prepare(instruction));
    }
    // The second run touches the workspace's pages, and leaves the outputs of the example.
    launch();
    workspace_.end_rehearsal();
    launch();
  }

  Doubt launch() override {
    const cpu::FloatMode mode(cpu::FloatMode::Subnormals::flushed);
    std::optional<cpu::Workspace::Use> use;
    if (needs_workspace_) use.emplace(workspace_);
    workspace_.has_fault = false;
    for (const cpu::Prepared& step : steps_) step();
    return {.threads = workspace_.has_fault ? 1U : 0U};
  }

 private:
  std::vector<cpu::Prepared> steps_;
  cpu::Workspace workspace_;
  bool needs_workspace_ = false;
};

// Only a frozen plan has its storages, so it is asked for nothing but memory and `prepare`.
class RealTimeBackend final : public Backend {
 public:
  // Writing the zeros also makes the system find the pages now, rather than during a run.
  std::byte* allocate(int64_t bytes) override {
    std::byte* memory = cpu_.allocate(bytes + cpu::kShortOverread);
    std::memset(memory, 0, bytes + cpu::kShortOverread);
    return memory;
  }
  void release(std::byte* memory, int64_t bytes) noexcept override {
    cpu_.release(memory, bytes + cpu::kShortOverread);
  }

  std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                      std::span<Storage* const> /*moving*/,
                                      std::span<const RowRun> /*runs*/) override {
    const cpu::FloatMode no_traps;  // preparing converts scalars
    return std::make_unique<RealTimePlan>(level_, instructions);
  }

  MemoryStats memory_stats() override { return cpu_.memory_stats(); }
  void reset_peak_memory() override { cpu_.reset_peak_memory(); }
  void empty_cache() override { cpu_.empty_cache(); }
  void upload(const View& to, const void* from) override { cpu_.upload(to, from); }
  void download(void* to, const View& from) override { cpu_.download(to, from); }
  Doubt run(const Instruction& instruction) override { return cpu_.run(instruction); }
  void synchronize() override {}

 private:
  Backend& cpu_ = cpu_backend();
  const cpu::Level& level_ = cpu::best_level();
};

}  // namespace

Backend& real_time_backend() {
  static Backend& backend = *new RealTimeBackend();
  return backend;
}

}  // namespace wick
