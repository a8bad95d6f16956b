// From the text of a PTX module to its kernels: declarations, scopes, labels and calls.
//
// NVRTC inlines nearly everything, but leaves a few long functions, such as the one behind pow, as
// calls. We inline those too, by reading the callee's text again at each call with its parameters
// bound to the caller's variables. The interpreter then needs no stack.
#include <cstring>
#include <map>
#include <unordered_map>
#include <utility>

#include "decode.hpp"
#include "fault.hpp"
#include "tokens.hpp"

namespace wick::emulator {
namespace {

using Scope = std::unordered_map<std::string, Operand>;
using Owner = Variable::Owner;

// Where things are among the module's tokens.
struct Outline {
  std::vector<size_t> variables;
  std::vector<size_t> kernels;
  std::map<std::string_view, size_t> functions;
};

Outline outline_of(Tokens& tokens) {
  Outline outline;
  // Says whether there was a body, as opposed to a prototype's semicolon.
  const auto skip_function = [&] {
    while (!tokens.accept("{")) {
      if (tokens.next() == ";") return false;
    }
    for (int depth = 1; depth > 0;) {
      const std::string_view token = tokens.next();
      if (token == "{") ++depth;
      if (token == "}") --depth;
    }
    return true;
  };

  while (!tokens.at_end()) {
    const std::string_view directive = tokens.next();
    const size_t start = tokens.position;
    if (directive == ".version" || directive == ".target" || directive == ".address_size") {
      tokens.next();
    } else if (directive == ".global" || directive == ".const" || directive == ".shared") {
      outline.variables.push_back(start - 1);
      while (!tokens.accept(";")) tokens.next();
    } else if (directive == ".entry") {
      if (skip_function()) outline.kernels.push_back(start);
    } else if (directive == ".func") {
      if (tokens.accept("(")) {
        while (!tokens.accept(")")) tokens.next();
      }
      const std::string_view name = tokens.next();
      if (skip_function()) outline.functions[name] = start;
    } else if (directive != ".visible" && directive != ".weak") {
      fault("unknown directive: {} {}", directive, tokens.statement());
    }
  }
  return outline;
}

Scope special_registers() {
  Scope scope = {{"%laneid", kLaneIndex}, {"_", kDiscarded}};
  for (int axis = 0; axis < 3; ++axis) {
    const char letter = "xyz"[axis];
    scope[fmt::format("%tid.{}", letter)] = kThreadIndex + axis;
    scope[fmt::format("%ntid.{}", letter)] = kBlockSize + axis;
    scope[fmt::format("%ctaid.{}", letter)] = kBlockIndex + axis;
    scope[fmt::format("%nctaid.{}", letter)] = kGridSize + axis;
  }
  return scope;
}

class KernelParser {
 public:
  KernelParser(Tokens& tokens, const Outline& outline) : tokens_(tokens), outline_(outline) {}

  Kernel parse(size_t start) && {
    scopes_.push_back(special_registers());
    scopes_.back()["WARP_SZ"] = constant(kWarpSize);
    for (const size_t variable : outline_.variables) {
      tokens_.position = variable;
      read_variable(Owner::module);
    }

    tokens_.position = start;
    kernel_.name = tokens_.next();
    read_list([&] { read_variable(Owner::launch); });
    read_launch_bounds();
    read_function_body();
    kernel_.code.push_back({.flow = Instruction::Flow::exit, .operands = {}, .text = "ret"});
    return std::move(kernel_);
  }

 private:
  // A branch may come before its label, so targets are filled in at the end of the function.
  struct Labels {
    std::map<std::string_view, int> places;
    std::vector<std::pair<size_t, std::string_view>> branches;
  };

  // (item, item, ...), which may be empty.
  template <class ReadItem>
  void read_list(ReadItem read_item) {
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      read_item();
      tokens_.accept(",");
    }
  }

  void read_launch_bounds() {
    if (tokens_.accept(".maxntid")) {
      kernel_.max_threads = tokens_.number();
      while (tokens_.accept(",")) kernel_.max_threads *= tokens_.number();
    }
    if (tokens_.accept(".minnctapersm")) tokens_.number();  // advice for the register allocator
  }

  Operand constant(uint64_t bits) {
    const auto [entry, is_new] = constants_.emplace(bits, ~kernel_.constants.size());
    if (is_new) kernel_.constants.emplace_back().fill(bits);
    return entry->second;
  }

  Operand read_operand() {
    if (tokens_.at_number()) return constant(tokens_.number());
    const std::string name(tokens_.next());
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    fault("unknown name: {}", name);
  }

  // .reg .f32 %f<3>;  declares %f0, %f1 and %f2.
  void read_registers() {
    tokens_.next();  // the type
    do {
      const std::string name(tokens_.next());
      if (tokens_.accept("<")) {
        const uint64_t count = tokens_.number();
        for (uint64_t i = 0; i < count; ++i) {
          scopes_.back()[name + std::to_string(i)] = kernel_.register_count++;
        }
        tokens_.expect(">");
      } else {
        scopes_.back()[name] = kernel_.register_count++;
      }
    } while (tokens_.accept(","));
    tokens_.expect(";");
  }

  struct Declaration {
    Space space;
    uint64_t alignment;
    uint64_t element_bytes;
    std::string name;
    uint64_t size;
  };

  // .shared .align 4 .b8 buffer[1024]
  Declaration read_declaration() {
    Declaration declared{};
    declared.space = space_named(tokens_.next().substr(1));
    if (tokens_.accept(".align")) declared.alignment = tokens_.number();
    declared.size = declared.element_bytes = bytes_of(tokens_.next().substr(1));
    declared.alignment = std::max(declared.alignment, declared.element_bytes);
    if (tokens_.accept(".ptr")) {  // what is known of the memory that a parameter points to
      tokens_.accept(".global");
      if (tokens_.accept(".align")) tokens_.number();
    }
    declared.name = tokens_.next();
    while (tokens_.accept("[")) {
      declared.size *= tokens_.number();
      tokens_.expect("]");
    }
    return declared;
  }

  // A variable's name stands for its address, which is a constant.
  void read_variable(Owner owner) {
    const Declaration declared = read_declaration();
    if (declared.space == Space::shared) owner = Owner::block;
    if (declared.alignment + declared.size > 1 << Variable::kOffsetBits) {
      fault("{} is too large, at {} bytes", declared.name, declared.size);
    }
    const uint64_t offset = reserve(owner, declared.size);
    const Address address =
        ((kernel_.variables.size() + 1) << Variable::kOffsetBits) + declared.alignment;
    kernel_.variables.push_back(
        {declared.name, declared.space, owner, address, declared.size, offset});
    scopes_.back()[declared.name] = constant(address);

    if (owner != Owner::module || !tokens_.accept("=")) return;
    tokens_.accept("{");
    for (uint64_t at = 0; at < declared.size && tokens_.at_number(); at += declared.element_bytes) {
      const uint64_t value = tokens_.number();
      std::memcpy(&kernel_.module_bytes[offset + at], &value, declared.element_bytes);
      tokens_.accept(",");
    }
    tokens_.accept("}");
    tokens_.expect(";");
  }

  // Adds room at the end of the owner's bytes, and returns where it starts.
  uint64_t reserve(Owner owner, uint64_t bytes) {
    if (owner == Owner::module) {
      kernel_.module_bytes.resize(kernel_.module_bytes.size() + bytes);
      return kernel_.module_bytes.size() - bytes;
    }
    uint64_t& total = owner == Owner::launch  ? kernel_.parameter_bytes
                      : owner == Owner::block ? kernel_.shared_bytes
                                              : kernel_.local_bytes;
    total += bytes;
    return total - bytes;
  }

  void read_function_body() {
    Labels labels;
    tokens_.expect("{");
    read_block(labels);
    labels.places["ret"] = kernel_.code.size();
    for (const auto& [branch, label] : labels.branches) {
      if (!labels.places.contains(label)) fault("unknown label: {}", label);
      kernel_.code[branch].target = labels.places[label];
    }
  }

  void read_block(Labels& labels) {
    scopes_.emplace_back();
    while (!tokens_.accept("}")) {
      const std::string_view token = tokens_.peek();
      if (tokens_.accept("{")) {
        read_block(labels);
      } else if (tokens_.accept(".reg")) {
        read_registers();
      } else if (tokens_.accept(".pragma")) {
        while (!tokens_.accept(";")) tokens_.next();
      } else if (token.starts_with('.')) {
        read_variable(Owner::thread);
        tokens_.expect(";");
      } else if (tokens_.peek(1) == ":") {
        if (!labels.places.emplace(token, kernel_.code.size()).second) fault("{} is twice", token);
        tokens_.position += 2;
      } else if (tokens_.accept("call") || tokens_.accept("call.uni")) {
        read_call();
      } else {
        read_instruction(labels);
      }
    }
    scopes_.pop_back();
  }

  // call.uni (retval0), __internal_accurate_pow, (param0, param1);
  void read_call() {
    constexpr size_t kDeepestScope = 100;
    std::vector<Operand> variables;
    const auto read_argument = [&] { variables.push_back(read_operand()); };
    if (tokens_.peek() == "(") read_list(read_argument);
    tokens_.accept(",");
    const std::string_view name = tokens_.next();
    if (tokens_.accept(",")) read_list(read_argument);
    tokens_.expect(";");
    if (!outline_.functions.contains(name)) fault("unknown function: {}", name);
    if (scopes_.size() > kDeepestScope) fault("{} is recursive, which is not emulated", name);

    const size_t after_call = std::exchange(tokens_.position, outline_.functions.at(name));
    Scope& parameters = scopes_.emplace_back();
    const auto bind = [&] {
      const Operand variable = variables.at(parameters.size());
      parameters[read_declaration().name] = variable;
    };
    if (tokens_.peek() == "(") read_list(bind);
    tokens_.expect(name);
    read_list(bind);
    read_function_body();
    scopes_.pop_back();
    tokens_.position = after_call;
  }

  void read_instruction(Labels& labels) {
    Instruction instruction;
    instruction.text = tokens_.statement();
    try {
      if (tokens_.accept("@")) {
        instruction.is_guarded = true;
        instruction.guard_is_negated = tokens_.accept("!");
        instruction.guard = read_operand();
      }
      Mnemonic mnemonic(tokens_.next());
      if (mnemonic.opcode == "bra" || mnemonic.opcode == "ret") {
        // To return is to branch to the end of the function.
        instruction.flow = Instruction::Flow::branch;
        labels.branches.emplace_back(kernel_.code.size(),
                                     mnemonic.opcode == "bra" ? tokens_.next() : "ret");
        tokens_.expect(";");
      } else {
        read_operands(instruction, mnemonic);
        decode(mnemonic, instruction);
      }
    } catch (const Fault& error) {
      fault("{}\n  at: {}", error.what(), instruction.text);
    }
    kernel_.code.push_back(std::move(instruction));
  }

  // {%f1, %f2}, [%rd1+8]  gives three operands and an offset.
  void read_operands(Instruction& instruction, Mnemonic& mnemonic) {
    std::vector<Operand>& operands = instruction.operands;
    while (!tokens_.accept(";")) {
      if (tokens_.accept("{")) {
        mnemonic.starts_with_vector = operands.empty();
        do operands.push_back(read_operand());
        while (tokens_.accept(","));
        tokens_.expect("}");
      } else if (tokens_.accept("[")) {
        operands.push_back(read_operand());
        if (tokens_.accept("+")) instruction.offset = tokens_.number();
        tokens_.expect("]");
      } else {
        operands.push_back(read_operand());
      }
      if (!tokens_.accept("|")) tokens_.accept(",");
    }
  }

  Tokens& tokens_;
  const Outline& outline_;
  Kernel kernel_;
  std::vector<Scope> scopes_;
  std::unordered_map<uint64_t, Operand> constants_;
};

}  // namespace

std::vector<Kernel> parse(std::string ptx) {
  const auto text = std::make_shared<const std::string>(std::move(ptx));
  Tokens tokens(*text);
  const Outline outline = outline_of(tokens);
  std::vector<Kernel> kernels;
  for (const size_t start : outline.kernels) {
    kernels.push_back(KernelParser(tokens, outline).parse(start));
    kernels.back().ptx = text;
  }
  return kernels;
}

}  // namespace wick::emulator
