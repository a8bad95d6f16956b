// Loads, stores and atomics. Every lane's address is checked: that it is aligned, that it lies
// wholly in one block or variable, and that this is in the state space which the instruction names.
#include <cstring>

#include "costs.hpp"
#include "footprint.hpp"
#include "lanewise.hpp"

namespace wick::emulator {
namespace {

using Owner = Variable::Owner;

struct Place {
  Region region;
  Space space = Space::global;
  uint64_t lane_stride = 0;  // each thread has its own copy of a local variable
};

Place variable_at(Address address, uint64_t bytes, Access access, const Warp& warp) {
  const Launch& launch = warp.block().launch;
  const Kernel& kernel = *launch.kernel;
  const uint64_t index = (address >> Variable::kOffsetBits) - 1;
  if (index >= kernel.variables.size()) fault("there is nothing at {:#x}", address);
  const Variable& variable = kernel.variables[index];

  Place place{{variable.address, variable.size}, variable.space};
  if (!place.region.holds(address, bytes)) {
    fault("out of bounds: {} bytes at offset {} of {}, which has {}", bytes,
          static_cast<int64_t>(address - variable.address), variable.name, variable.size);
  }
  if (variable.owner == Owner::thread) {
    place.region.data = warp.locals();
    place.lane_stride = kernel.local_bytes;
  } else if (variable.owner == Owner::block) {
    place.region.data = warp.block().shared.data();
  } else {
    if (access == Access::write) fault("{} cannot be written", variable.name);
    const auto& all = variable.owner == Owner::launch ? launch.parameters : kernel.module_bytes;
    place.region.data = const_cast<std::byte*>(all.data());
  }
  place.region.data += variable.offset;
  return place;
}

Place place_of(Address address, uint64_t bytes, Access access, Space named, const Warp& warp) {
  const Place place = address >> 32 == 0 ? variable_at(address, bytes, access, warp)
                                         : Place{global_region(address, bytes)};
  if (named != Space::generic && named != place.space) {
    fault("{:#x} is in another state space than the instruction names", address);
  }
  return place;
}

// Whether each lane's address is `bytes` past that of the lane before it.
bool is_consecutive(const Register& addresses, uint64_t bytes) {
  uint64_t differences = 0;
#pragma omp simd reduction(| : differences)
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
    differences |= addresses[lane] ^ (addresses[0] + lane * bytes);
  }
  return differences == 0;
}

// With a generic address, some lanes may be in global memory and others in shared.
void count_request(const Register& addresses, Mask lanes, int bytes, Access access, Space named,
                   const Warp& warp) {
  Mask global = 0;
  Mask shared = 0;
  for (const int lane : Lanes(lanes)) {
    const Space space = place_of(addresses[lane], bytes, access, named, warp).space;
    global |= space == Space::global ? 1U << lane : 0;
    shared |= space == Space::shared ? 1U << lane : 0;
  }
  if (global != 0) CostMeter::current->global_request(addresses, global, bytes, access);
  if (shared != 0) CostMeter::current->shared_request(addresses, shared, bytes);
}

// Calls visit(lane, pointer) for each lane, with the host's pointer to that lane's bytes.
template <int Bytes, Access Kind, class Visit>
void for_each_address(const Instruction& instruction, Warp& warp, Mask lanes, Operand base,
                      Visit visit) {
  const Register& bases = warp.read(base);
  const Space named = instruction.space;
  const Address address_bits = named == Space::shared ? UINT32_MAX : UINT64_MAX;
  const int64_t offset = instruction.offset;
  const bool may_race = !instruction.is_ordered;

  const auto address_of = [&](int lane) { return (bases[lane] + offset) & address_bits; };

  if (CostMeter::current != nullptr && named != Space::parameter) {
    Register addresses;
    for (int lane = 0; lane < kWarpSize; ++lane) addresses[lane] = address_of(lane);
    count_request(addresses, lanes, Bytes, Kind, named, warp);
  }

  // Usually the whole warp is inside one block or variable, so only its two ends need a check.
  if (lanes == kAllLanes) {
    Address lowest = UINT64_MAX;
    Address highest = 0;
    Address all_bits = 0;
#pragma omp simd reduction(min : lowest) reduction(max : highest) reduction(| : all_bits)
    for (int64_t lane = 0; lane < kWarpSize; ++lane) {
      const Address address = (bases[lane] + offset) & address_bits;
      lowest = address < lowest ? address : lowest;
      highest = address > highest ? address : highest;
      all_bits |= address;
    }
    const Place place =
        all_bits % Bytes == 0 ? place_of(lowest, Bytes, Kind, named, warp) : Place{};
    // A graph node's footprint takes the accesses as one range only if they leave no gap.
    const bool is_tracked = may_race && current_footprint != nullptr && is_device(lowest);
    if (place.region.holds(highest, Bytes) && place.space != Space::shared &&
        place.lane_stride == 0 && (!is_tracked || is_consecutive(bases, Bytes))) {
      if (is_tracked) current_footprint->add(lowest, highest + Bytes - lowest, Kind);
      std::byte* const first = place.region.data + (lowest - place.region.begin);
      if (lowest == highest) {  // as for a kernel's parameters
        for (int lane = 0; lane < kWarpSize; ++lane) visit(lane, first);
      } else {
        for (int lane = 0; lane < kWarpSize; ++lane)
          visit(lane, first + (address_of(lane) - lowest));
      }
      return;
    }
  }

  Place place;  // lanes nearly always agree on it, so it is looked up only when they do not
  for (const int lane : Lanes(lanes)) {
    const Address address = address_of(lane);
    if (address % Bytes != 0) fault("misaligned: {} bytes at {:#x}", Bytes, address);
    if (!place.region.holds(address, Bytes)) place = place_of(address, Bytes, Kind, named, warp);
    std::byte* pointer =
        place.region.data + lane * place.lane_stride + (address - place.region.begin);

    if (may_race && place.space == Space::shared) {
      warp.block().shared.note<Bytes, Kind>(pointer, warp.thread(lane));
    } else if (may_race && current_footprint != nullptr) {
      current_footprint->add(address, Bytes, Kind);
    }
    visit(lane, pointer);
  }
}

// ld.v2 {d0, d1}, [address].  A vector must be aligned as a whole.
template <class T, int Count>
void load(const Instruction& instruction, Warp& warp, Mask lanes) {
  std::array<Register*, Count> outputs;
  for (int i = 0; i < Count; ++i) outputs[i] = &warp.write(instruction.operands[i]);
  for_each_address<Count * sizeof(T), Access::read>(
      instruction, warp, lanes, instruction.operands[Count], [&](int lane, const std::byte* from) {
        std::array<T, Count> values;
        std::memcpy(values.data(), from, sizeof values);
        for (int i = 0; i < Count; ++i) (*outputs[i])[lane] = to_bits(values[i]);
      });
}

// st.v2 [address], {a0, a1}
template <class T, int Count>
void store(const Instruction& instruction, Warp& warp, Mask lanes) {
  std::array<const Register*, Count> inputs;
  for (int i = 0; i < Count; ++i) inputs[i] = &warp.read(instruction.operands[i + 1]);
  for_each_address<Count * sizeof(T), Access::write>(
      instruction, warp, lanes, instruction.operands[0], [&](int lane, std::byte* to) {
        std::array<T, Count> values;
        for (int i = 0; i < Count; ++i) values[i] = from_bits<T>((*inputs[i])[lane]);
        std::memcpy(to, values.data(), sizeof values);
      });
}

template <class T>
Operation decode_transfer(Mnemonic& mnemonic) {
  const bool is_load = mnemonic.opcode != "st";
  if (mnemonic.take("v2")) return {is_load ? load<T, 2> : store<T, 2>, 3};
  if constexpr (sizeof(T) <= 4) {
    if (mnemonic.take("v4")) return {is_load ? load<T, 4> : store<T, 4>, 5};
  }
  return {is_load ? load<T, 1> : store<T, 1>, 2};
}

// atom d, [address], b, c:  d gets the old value, and memory gets update(old, b, c). Only a
// compare-and-swap has a c. The lanes run one after another, which is all that atomicity asks.
template <class T, class Update>
Operation atomic(Update /*update*/, size_t operand_count = 3) {
  const Instruction::Run run = [](const Instruction& instruction, Warp& warp, Mask lanes) {
    const std::vector<Operand>& operands = instruction.operands;
    for_each_address<sizeof(T), Access::write>(
        instruction, warp, lanes, operands[1], [&](int lane, std::byte* place) {
          T old;
          std::memcpy(&old, place, sizeof old);
          const T updated = Update{}(old, from_bits<T>(warp.read(operands[2])[lane]),
                                     from_bits<T>(warp.read(operands.back())[lane]));
          std::memcpy(place, &updated, sizeof updated);
          warp.write(operands[0])[lane] = to_bits(old);
        });
  };
  return {run, operand_count};
}

template <class T>
Operation decode_atomic(Mnemonic& mnemonic) {
  if constexpr (std::is_floating_point_v<T>) {
    if (mnemonic.take("add")) return atomic<T>([](T old, T b, T) { return old + b; });
  } else if constexpr (sizeof(T) >= 4) {
    using U = std::make_unsigned_t<T>;
    if (mnemonic.take("add")) return atomic<U>([](U old, U b, U) { return old + b; });
    if (mnemonic.take("inc"))
      return atomic<U>([](U old, U b, U) { return old >= b ? 0 : old + 1; });
    if (mnemonic.take("and")) return atomic<U>([](U old, U b, U) { return old & b; });
    if (mnemonic.take("or")) return atomic<U>([](U old, U b, U) { return old | b; });
    if (mnemonic.take("exch")) return atomic<U>([](U, U b, U) { return b; });
    if (mnemonic.take("min")) return atomic<T>([](T old, T b, T) { return std::min(old, b); });
    if (mnemonic.take("max")) return atomic<T>([](T old, T b, T) { return std::max(old, b); });
    if (mnemonic.take("cas"))
      return atomic<U>([](U old, U b, U c) { return old == b ? c : old; }, 4);
  }
  return {};
}

}  // namespace

Operation decode_access(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode;
  const bool is_atomic = opcode == "atom" || opcode == "red";
  if (opcode != "ld" && opcode != "ldu" && opcode != "st" && !is_atomic) return {};

  instruction.space =
      space_named(mnemonic.take_any({"global", "const", "shared", "local", "param"}));
  const std::string_view order =
      mnemonic.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"});
  // Volatile is no substitute for a barrier, so in shared memory it is checked all the same.
  instruction.is_ordered = is_atomic || (!order.empty() && instruction.space != Space::shared);

  // There are no caches here, so neither hints about them nor the scope of an order matter.
  mnemonic.take("nc");
  mnemonic.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  mnemonic.take_any({"cta", "gpu", "sys"});

  // `red` is `atom` without a result.
  if (opcode == "red") instruction.operands.insert(instruction.operands.begin(), kDiscarded);
  return with_number_or_byte(mnemonic.type(), [&]<class T>(T) {
    return is_atomic ? decode_atomic<T>(mnemonic) : decode_transfer<T>(mnemonic);
  });
}

}  // namespace wick::emulator
