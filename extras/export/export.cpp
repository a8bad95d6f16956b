// From a frozen plan to two files: where each tensor lives in C, and the text around the loops.
//
//   a weight       a constant array, w0, w1, ...
//   an input       the caller's input0, ...; likewise an output
//   a temporary    a place in the caller's scratch struct, t0, t1, ...
//
// The struct has one array for each dtype, because C does not let one array be read as two types.
// Within each, compile's memory plan lets temporaries that are never alive together share a place.
//
// Read next: printer.hpp, for the loops.
#include <algorithm>
#include <map>
#include <wick/export.hpp>
#include <wick/tensor_files.hpp>

#include "file.hpp"
#include "freeze/frozen.hpp"
#include "liveness.hpp"
#include "printer.hpp"
#include "recording.hpp"
#include "tensor_impl.hpp"

namespace wick::c {

namespace {

using compiler::Graph;

// A `long`, which the loops count in, has 32 bits on a small processor.
constexpr int64_t kMostBytes = INT32_MAX;

// The user chose the file's name, and may have named an op. With all else made `_`, neither can end
// an identifier or a comment.
std::string as_identifier(std::string text) {
  const auto is_plain = [](char c) {
    return (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
  };
  std::ranges::replace_if(text, std::not_fn(is_plain), '_');
  return text;
}

constexpr const char* kHeader = R"(/* A model that Wick's export_c wrote. */
#ifndef WICK_{0}_H
#define WICK_{0}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Working memory. It needs no setting up, and keeps nothing. Calls at the same time need one each. */
typedef struct {{
{1}}} {0}_scratch;

/* Returns false if it met a bad index, label or divisor, and the outputs then mean nothing.
   An output may be an input's memory. Each array is stored row after row:
{2}*/
bool {0}_run({3}{0}_scratch* scratch);

#ifdef __cplusplus
}}
#endif
#endif
)";

class Exporter {
 public:
  explicit Exporter(const FrozenPlan& plan) : recording_(plan.recording()) {
    if (recording_.instructions() > 0) graph_ = recording_.to_graph();
    for (const Task& task : graph_.tasks) origins_.push_back(task.head.origin);
    for (const auto& binding : recording_.bindings()) buffers_.push_back({binding.storage});
    add_parameters(plan.inputs, Role::input, "const ", "input");
    add_parameters(plan.outputs, Role::output, "", "output");
    find_dtypes();
    compiler::remove_dead_work(graph_);
    compiler::fuse(graph_);
    for (Task& task : graph_.tasks) prepare(task);
    stage_early_outputs();
    place_temporaries();
  }

  std::string header(const std::string& name) const {
    const std::string members = members_.empty() ? "  char unused;\n" : members_;
    return fmt::format(kHeader, name, members, shapes_, parameters_);
  }

  // The source repeats the header, so that it stands alone.
  std::string source(const std::string& name) {
    std::vector<std::string> names(buffers_.size());
    Printer printer(names, recording_.scalars());
    printer.line("{}(void)scratch; /* in case the model has no use for one */", casts_);
    for (Task& task : graph_.tasks) {
      printer.text += '\n';
      printer.line("/* {} */", description_of(task));
      for_each_view(task, [&](Value& x) {
        if (names[x.slot].empty()) names[x.slot] = declare(x.slot, printer);
        if (buffers_[x.slot].is_uniform)
          x.layout = {x.layout.shape, Dims::filled(x.layout.rank(), 0), 0};
      });
      printer.print(task);
    }
    return fmt::format(
        "{1}\n#include <math.h>\n\n{2}{3}bool {0}_run({4}{0}_scratch* restrict scratch) {{\n{5}"
        "  return true;\n}}\n",
        name, header(name), weights_, fmt::join(printer.expressions.functions, ""), parameters_,
        printer.text);
  }

 private:
  enum class Role : std::uint8_t { own, input, output };

  // What a slot is in C.
  struct Buffer {
    std::shared_ptr<Storage> storage;
    DType dtype = DType::uint8;
    Role role = Role::own;
    std::string place{};      // a parameter's name, or a temporary's address
    bool is_uniform = false;  // a constant that repeats one value, which alone is stored
  };

  int64_t elements_in(int slot) const {
    return buffers_[slot].storage->bytes() / size_of(buffers_[slot].dtype);
  }
  Value whole(int slot) const {
    return {.slot = slot,
            .dtype = buffers_[slot].dtype,
            .layout = Layout::contiguous({elements_in(slot)})};
  }
  int add_slot(Buffer buffer) {
    buffers_.push_back(std::move(buffer));
    graph_.slots.emplace_back();
    return std::ssize(buffers_) - 1;
  }

  void add_parameters(const std::vector<View>& views, Role role, const char* qualifier,
                      const char* word) {
    for (size_t i = 0; i < views.size(); ++i) {
      const std::string name = word + std::to_string(i);
      parameters_ += fmt::format("{}{}* {}, ", qualifier, type_name(views[i].dtype), name);
      shapes_ += fmt::format("     {} {}\n", name, views[i].shape());
      casts_ += fmt::format("(void){}, ", name);
      const auto found = std::ranges::find(buffers_, views[i].storage, &Buffer::storage);
      if (found != buffers_.end()) *found = {found->storage, views[i].dtype, role, name};
    }
  }

  // A storage has one dtype. But `freeze` gives a variable its starting values as plain bytes, and
  // those would depend on this machine's byte order. So such a copy gets the variable's dtype.
  void find_dtypes() {
    for (Task& task : graph_.tasks) {
      for_each_view(task, [&](const Value& x) {
        type_name(x.dtype);  // refuses a complex view, the one way to have two dtypes in a storage
        if (x.dtype != DType::uint8) buffers_[x.slot].dtype = x.dtype;
      });
    }
    for (Task& task : graph_.tasks) {
      const DType dtype = buffers_[task.outputs[0].slot].dtype;
      if (task.outputs[0].dtype == dtype) continue;
      buffers_[task.inputs[0].slot].dtype = dtype;
      task.head.compute = compute_type(dtype);
      for_each_view(task, [&](Value& x) { x = whole(x.slot); });
    }
  }

  void prepare(Task& task) {
    // A range check's output is never written, and C would warn of an unused array.
    if (info(task.head.opcode).check == OpcodeInfo::Check::range) task.outputs[0] = task.inputs[0];
    for_each_view(task, [&](Value& x) {
      if (buffers_[x.slot].storage->bytes() > kMostBytes) {
        fail<ValueError>("export_c cannot take a tensor {} of 2 GiB or more.", x.layout.shape);
      }
      // A slot may be only the used part of its storage. An array in C is the whole storage.
      x.layout.offset +=
          (recording_.bindings()[x.slot].origin + graph_.slots[x.slot].start) / size_of(x.dtype);
    });
    for (const Value& y : task.outputs) {
      if (buffers_[y.slot].role != Role::input || task.may_fault()) continue;
      fail<ValueError>(
          "export_c cannot take a write to an input, which is const in C. Write to a clone().");
    }

    // Pooling notes where each maximum was, for a backward pass that an export seldom has.
    const auto reads_winner = [&](const Task& other) {
      return std::ranges::count(other.inputs, task.outputs.back().slot, &Value::slot) > 0;
    };
    if (task.head.opcode == Opcode::max_pool2d &&
        std::ranges::none_of(graph_.tasks, reads_winner)) {
      task.outputs.resize(1);
    }

    // A convolution's innermost loop is over the channels of its result, so a constant filter is
    // stored with those side by side.
    if (info(task.head.opcode).check != OpcodeInfo::Check::convolution) return;
    Value& w = task.inputs[1];
    if (graph_.slots[w.slot].is_new || buffers_[w.slot].role != Role::own) return;
    const bool is_transposed = task.head.opcode == Opcode::conv2d_input;
    Tensor& copy = filters_[{w.slot, is_transposed}];
    if (!copy.defined()) {
      const Tensor given = make_tensor({buffers_[w.slot].storage, w.dtype, w.layout});
      copy = is_transposed ? given.permute({2, 3, 0, 1}).contiguous().permute({2, 3, 0, 1})
                           : given.permute({2, 3, 1, 0}).contiguous().permute({3, 2, 0, 1});
      add_slot({view_of(copy).storage, w.dtype});
    }
    const auto found = std::ranges::find(buffers_, view_of(copy).storage, &Buffer::storage);
    w.slot = found - buffers_.begin();
    w.layout = view_of(copy).layout;
  }

  // An output may be an input's memory. So one that is written before every input has been read
  // for the last time becomes a temporary, and is copied out at the end.
  void stage_early_outputs() {
    if (graph_.tasks.empty()) return;
    const std::vector<compiler::Lifetime> lives = compiler::Liveness(graph_).lives();
    size_t last_read = 0;
    for (size_t slot = 0; slot < lives.size(); ++slot) {
      if (buffers_[slot].role == Role::input) last_read = std::max(last_read, lives[slot].last);
    }
    for (int slot = 0; slot < std::ssize(lives); ++slot) {
      if (buffers_[slot].role != Role::output || lives[slot].first > last_read) continue;
      const Instruction copy{.program = &Program::identity(),
                             .compute = compute_type(buffers_[slot].dtype)};
      graph_.tasks.push_back({{copy, {whole(add_slot(buffers_[slot]))}, {whole(slot)}}, -1});
      buffers_[slot].role = Role::own;
    }
  }

  // The memory plan rounds each size up to 64 bytes. Told that an element is 64 bytes, it leaves
  // no gaps.
  void place_temporaries() {
    constexpr int64_t kUnit = 64;
    const std::vector<compiler::Slot> slots = graph_.slots;
    for (int code = 0; code < kDTypeCount && !graph_.tasks.empty(); ++code) {
      const auto dtype = static_cast<DType>(code);
      for (int slot = 0; slot < std::ssize(slots); ++slot) {
        const Buffer& x = buffers_[slot];
        graph_.slots[slot] = {
            .is_new = slots[slot].is_new && x.role == Role::own && x.dtype == dtype,
            .bytes = kUnit * std::max<int64_t>(elements_in(slot), 1)};
      }
      const compiler::MemoryPlan memory = compiler::place_temporaries(graph_, {}, INT64_MAX);
      if (memory.arena_bytes == 0) continue;
      members_ +=
          fmt::format("  {} {}s[{}];\n", type_name(dtype), dtype, memory.arena_bytes / kUnit);
      for (size_t slot = 0; slot < slots.size(); ++slot) {
        if (!graph_.slots[slot].is_new) continue;
        buffers_[slot].place =
            fmt::format("scratch->{}s + {}", dtype, memory.placements[slot].offset / kUnit);
      }
    }
  }

  // Such as "linear, relu: matmul [1, 64] <- [1, 12], [12, 64], [64]".
  std::string description_of(const Task& task) const {
    std::vector<std::string> ops;
    for (int queued = 0; queued < std::ssize(origins_); ++queued) {
      int host = queued;
      while (graph_.fused_into[host] >= 0) host = graph_.fused_into[host];
      if (host != task.number || origins_[queued] == nullptr) continue;
      const std::string op = as_identifier(origins_[queued]);
      if (std::ranges::count(ops, op) == 0) ops.push_back(op);
    }
    std::vector<std::string> shapes;
    for (const Value& x : task.inputs) {
      if (x.is_view()) shapes.push_back(to_string(x.layout.shape));
    }
    if (ops.empty()) ops.emplace_back("copy");
    return fmt::format("{}: {} {} <- {}", fmt::join(ops, ", "), info(task.head.opcode).name,
                       task.outputs[0].layout.shape, fmt::join(shapes, ", "));
  }

  // At a slot's first use. Returns its name.
  std::string declare(int slot, Printer& printer) {
    auto& [storage, dtype, role, place, is_uniform] = buffers_[slot];
    if (role != Role::own) return place;
    if (!place.empty()) {
      printer.line("{}* const t{} = {};", type_name(dtype), temporaries_, place);
      return fmt::format("t{}", temporaries_++);
    }
    const Tensor values = make_tensor({storage, dtype, whole(slot).layout});
    std::string list = values.numel() == 0 ? "0" : "";  // C has no empty arrays
    const auto append = [&, type = dtype](const auto& all) {
      const auto is_like_first = [&](auto x) { return literal(x, type) == literal(all[0], type); };
      const bool is_one_value = !all.empty() && std::ranges::all_of(all, is_like_first);
      for (size_t i = 0; i < (is_one_value ? 1 : all.size()); ++i)
        list += (i % 6 == 0 ? "\n  " : " ") + literal(all[i], type) + ',';
      return is_one_value;
    };
    is_uniform = is_floating(dtype) ? append(values.to_vector<double>())
                                    : append(values.to_vector<int64_t>());

    // Equal constants share an array, as when each time step of a recurrent layer has its own mask.
    const auto [found, is_new] =
        constants_.try_emplace({dtype, std::move(list)}, constants_.size());
    const std::string name = fmt::format("w{}", found->second);
    if (is_new) {
      weights_ += fmt::format("static const {} {}[] = {{{}\n}};\n\n", type_name(dtype), name,
                              found->first.second);
    }
    return name;
  }

  const compiler::Recording& recording_;
  Graph graph_{};
  std::vector<Buffer> buffers_;       // by slot
  std::vector<const char*> origins_;  // the op behind each instruction, before fusion
  std::map<std::pair<int, bool>, Tensor> filters_;
  std::string parameters_, shapes_, casts_, members_, weights_;  // pieces of the text
  int temporaries_ = 0;
  std::map<std::pair<DType, std::string>, size_t> constants_;  // by their values as text
};

}  // namespace

}  // namespace wick::c

void wick::detail::export_list(const std::string& path, const ListFunction& function,
                               const std::vector<Tensor>& examples) {
  if (!path.ends_with(".c"))
    data::refuse(path, "export_c writes a C file, whose name must end in .c.");
  const std::string stem = path.substr(0, path.size() - 2);
  std::string name = c::as_identifier(stem.substr(stem.find_last_of("/\\") + 1));
  if (name.empty() || name[0] <= '9' || name[0] == '_') name = "model_" + name;

  require_distinct_files({path, stem + ".h"});
  data::AtomicFile source(path);  // so that a bad path is found before the work is done
  data::AtomicFile header(stem + ".h");
  const std::unique_ptr<FrozenPlan> plan = record_plan(function, examples, c::Printer::accepts);
  c::Exporter exporter(*plan);
  source.write(exporter.source(name));
  header.write(exporter.header(name));
  source.commit();
  header.commit();
}
