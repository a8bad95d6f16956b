// Shuffles and votes: the instructions by which the lanes of a warp read each other's registers.
#include "fault.hpp"
#include "lanewise.hpp"

namespace wick::emulator {
namespace {

enum class Shuffle { up, down, butterfly, index };

// shfl.sync d|p, a, b, c, members:  d is the `a` of the lane that b picks. c can cut the warp into
// segments. A lane whose pick is out of range keeps its own `a`, and gets a false p.
template <Shuffle Mode>
void shuffle(const Instruction& instruction, Warp& warp, Mask lanes) {
  const std::vector<Operand>& operands = instruction.operands;
  const Register values = warp.read(operands[2]);  // a copy, since d may be the same register
  for (const int lane : Lanes(lanes)) {
    const int b = warp.read(operands[3])[lane] & 31;
    const uint64_t c = warp.read(operands[4])[lane];
    const int segment_bits = c >> 8 & 31;
    const int first = lane & segment_bits;
    const int limit = first | (c & 31 & ~segment_bits);

    int source = first | (b & ~segment_bits);
    if constexpr (Mode == Shuffle::up) source = lane - b;
    if constexpr (Mode == Shuffle::down) source = lane + b;
    if constexpr (Mode == Shuffle::butterfly) source = lane ^ b;
    const bool is_in_range = Mode == Shuffle::up ? source >= limit : source <= limit;
    if (!is_in_range) source = lane;

    if (((lanes & warp.read(operands[5])[lane]) >> source & 1) == 0) {
      fault("lane {} shuffles from lane {}, which takes no part", lane, source);
    }
    warp.write(operands[0])[lane] = values[source];
    warp.write(operands[1])[lane] = is_in_range;
  }
}

enum class Vote { all, any, ballot };

// vote.sync d, predicate, members
template <Vote Mode>
void vote(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Mask ayes = warp.true_lanes(instruction.operands[1]);
  for (const int lane : Lanes(lanes)) {
    const Mask voters = lanes & warp.read(instruction.operands[2])[lane];
    uint64_t& result = warp.write(instruction.operands[0])[lane];
    if constexpr (Mode == Vote::all) result = (ayes & voters) == voters;
    if constexpr (Mode == Vote::any) result = (ayes & voters) != 0;
    if constexpr (Mode == Vote::ballot) result = ayes & voters;
  }
}

}  // namespace

Operation decode_collective(Mnemonic& mnemonic, Instruction& instruction) {
  if ((mnemonic.opcode != "shfl" && mnemonic.opcode != "vote") || !mnemonic.take("sync")) return {};
  instruction.flow = Instruction::Flow::collective;
  if (mnemonic.take("all")) return {vote<Vote::all>, 3};
  if (mnemonic.take("any")) return {vote<Vote::any>, 3};
  if (mnemonic.take("ballot")) return {vote<Vote::ballot>, 3};

  std::vector<Operand>& operands = instruction.operands;
  if (operands.size() == 5) operands.insert(operands.begin() + 1, kDiscarded);  // there is no p
  if (mnemonic.take("up")) return {shuffle<Shuffle::up>, 6};
  if (mnemonic.take("down")) return {shuffle<Shuffle::down>, 6};
  if (mnemonic.take("bfly")) return {shuffle<Shuffle::butterfly>, 6};
  if (mnemonic.take("idx")) return {shuffle<Shuffle::index>, 6};
  return {};
}

}  // namespace wick::emulator
