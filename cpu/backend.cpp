// The CPU backend. It runs each instruction to its end before it returns.
//
// Read next: kernels/entry.cpp.
#include "backend.hpp"

#include <cstdlib>
#include <cstring>

#include "float_mode.hpp"
#include "level.hpp"
#include "memory.hpp"

namespace wick {

namespace {

// A plan on the CPU: its instructions in turn, except that each RowRun goes in bands.
class Launcher final : public Executable {
 public:
  Launcher(const cpu::Level& level, std::span<const Instruction> instructions,
           std::span<const RowRun> runs)
      : instructions_(instructions) {
    for (size_t i = 0; i < instructions.size();) {
      const Instruction& instruction = instructions[i];
      Backend& backend = instruction.output().storage->backend();
      if (!runs.empty() && runs.front().first == i) {
        const RowRun& run = runs.front();
        steps_.emplace_back(i, level.prepare_bands(instructions.subspan(i, run.end() - i), run));
        i = run.end();
        runs = runs.subspan(1);
      } else if (&backend == &cpu_backend()) {
        steps_.emplace_back(i++, level.prepare(instruction));
      } else {  // on a server it is one client's, which must get its chance to refuse
        steps_.emplace_back(i++, [&backend, &instruction] { backend.run(instruction); });
      }
    }
  }

  Doubt launch() override {
    const cpu::FloatMode no_traps;
    for (const auto& [position, step] : steps_) attempt(position, instructions_[position], step);
    return {};
  }

 private:
  std::span<const Instruction> instructions_;
  std::vector<std::pair<size_t, cpu::Prepared>> steps_;  // each with its first instruction
};

class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    std::atexit([] {
      for (const Failure& unread : cpu_backend().failures()->take_unreported()) {
        unread.print_as_unread();
      }
    });
  }

  std::byte* allocate(int64_t bytes) override { return cpu::allocate(bytes); }
  void release(std::byte* memory, int64_t bytes) noexcept override { cpu::release(memory, bytes); }
  MemoryStats memory_stats() override { return cpu::memory_stats(); }
  void reset_peak_memory() override { cpu::reset_peak_memory(); }
  void empty_cache() override { cpu::empty_cache(); }

  void upload(const View& to, const void* from) override {
    std::memcpy(to.data(), from, to.layout.numel() * size_of(to.dtype));
  }
  void download(void* to, const View& from) override {
    std::memcpy(to, from.data(), from.layout.numel() * size_of(from.dtype));
  }
  void synchronize() override {}

  bool accepts(Opcode fused) const override { return level_.accepts(fused); }

  Doubt run(const Instruction& instruction) override {
    const cpu::FloatMode no_traps;
    level_.run(instruction);
    return {};
  }

  RunFilter run_filter(int64_t rows) const override { return level_.filter_for_bands(rows); }
  std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                      std::span<Storage* const> /*moving*/,
                                      std::span<const RowRun> runs) override {
    const cpu::FloatMode no_traps;  // preparing converts scalars
    return std::make_unique<Launcher>(level_, instructions, runs);
  }

 private:
  const cpu::Level& level_ = cpu::best_level();
};

}  // namespace

Backend& cpu_backend() {
  static Backend& backend = *new CpuBackend();
  return backend;
}

}  // namespace wick
