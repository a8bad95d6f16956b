// A thread's current op and module, and their names in errors and traces.
#include <cxxabi.h>

#include <wick/modes.hpp>

#include "check.hpp"
#include "tracer.hpp"

namespace wick {

using detail::modes;

constinit thread_local detail::Modes detail::modes;

std::string op_title(const char* op) { return modes.backward ? std::string(op) + " backward" : op; }

std::string with_context(std::string_view message) {
  std::string text(message);
  if (modes.op != nullptr) text = fmt::format("{}: {}", op_title(modes.op), text);
  if (modes.module != nullptr) text += fmt::format(" (in module {})", modes.module->describe());
  return text;
}

std::string format_in_context(fmt::string_view format, fmt::format_args arguments) {
  return with_context(fmt::vformat(format, arguments));
}

namespace detail {

std::string class_name(const std::type_info& type) {
  char* demangled = abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr);
  const std::string name = demangled != nullptr ? demangled : type.name();
  std::free(demangled);
  const size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

ModuleScope::ModuleScope(const char* name, const std::type_info& type)
    : name_(name), type_(type), parent_(modes.module) {
  modes.module = this;
  if (modes.trace != nullptr) event_ = Tracer::begin(TraceEvent::Type::module, describe());
}

ModuleScope::~ModuleScope() {
  if (event_ >= 0) Tracer::end(event_);
  modes.module = parent_;
}

std::string ModuleScope::path() const {
  const std::string above = parent_ != nullptr ? parent_->path() : "";
  return above.empty() || *name_ == '\0' ? above + name_ : above + '.' + name_;
}

std::string ModuleScope::describe() const {
  const std::string where = path();
  return where.empty() ? class_name(type_) : fmt::format("{} ({})", where, class_name(type_));
}

}  // namespace detail

}  // namespace wick
