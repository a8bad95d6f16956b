// The pieces that a graph (graph.cpp) is made of, and the calls that each lowers to.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <variant>

#include "dependencies.hpp"
#include "lower/run.hpp"
#include "runtime/gpu.hpp"

namespace wick::cuda {

// What is lowered as one: an instruction, or a whole TiledRun.
class Unit {
 public:
  // The first of `instructions`, or if there is a run, as many as that has.
  Unit(std::span<const Instruction> instructions, const TiledRun* run);

  std::span<const Instruction> instructions() const { return instructions_; }
  std::span<Storage* const> local() const { return local_; }  // these have no memory
  void lower(Target& target) const;

 private:
  std::span<const Instruction> instructions_;
  std::span<Storage* const> local_;
  std::optional<BandsKernel> bands_;
};

class Lowered;
using ScratchPool = std::vector<std::shared_ptr<Storage>>;

// What the units of one graph have in common.
struct Shared {
  struct Whereabouts {
    const std::byte* address = nullptr;
    bool has_moved = false;
  };
  std::unordered_map<const Storage*, Whereabouts> moving;

  // A batch is read by a product going forward and by another going back, and one copy serves both.
  struct Copy {
    View view;
    const Lowered* maker;
  };
  std::map<std::tuple<const Storage*, int64_t, int64_t>, Copy> copies;  // by offset and length

  // A convolution's scratch memory is large, and a net has dozens. So those take turns with it.
  ScratchPool large_scratch;

  std::vector<const Storage*> written;  // by any unit, so that no copy of one can be shared
};

using Call = std::variant<KernelCall, GemmCall>;

// The calls of one unit. It keeps their scratch memory, so the graph's addresses stay good.
class Lowered final : public Target {
 public:
  Lowered(const Unit& unit, Gpu& gpu, Shared& shared);

  // Lowers the unit if its operands have changed, and says whether they have.
  bool refresh();
  std::vector<Access> accesses() const;

  void launch(const KernelCall& call) override { calls.emplace_back(call); }
  bool launch(const GemmCall& call) override;
  std::shared_ptr<Storage> scratch(int64_t bytes) override;
  bool has_algorithm(const Gemm& gemm) override { return gpu_.has_algorithm(gemm); }
  bool moves(const Storage& storage) const override;
  View settled(const View& x) override;
  FaultRecord* fault_record() override { return gpu_.fault_record(); }

  std::vector<Call> calls;
  std::vector<Call> previous_calls;
  std::vector<CUgraphNode> nodes;  // one for each call

 private:
  bool operands_changed();

  const Unit& unit_;
  Gpu& gpu_;
  Shared& shared_;
  std::vector<int64_t> operands_;
  std::vector<int64_t> previous_operands_;
  ScratchPool scratch_;
  bool takes_turns_ = false;
};

}  // namespace wick::cuda
