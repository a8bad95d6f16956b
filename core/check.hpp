// How the library reports a mistake: `fail<ShapeError>("cannot add {} to {}.", a, b)`.
//
// The caller says what is wrong. `fail` adds the op that the user called and the module that it ran
// in, so a check deep inside a composite op still gives a message in the user's terms.
#pragma once

#include <fmt/format.h>

#include <wick/device.hpp>
#include <wick/dims.hpp>
#include <wick/error.hpp>
#include <wick/modes.hpp>
#include <wick/scalar.hpp>

namespace wick {

std::string op_title(const char* op);  // "linear", or "linear backward" in a backward function

// "op: message (in module 0 (Linear))"
std::string with_context(std::string_view message);

// The message is formatted out of line. So `fail`, which is compiled again for every list of
// argument types, has only to pack its arguments.
std::string format_in_context(fmt::string_view format, fmt::format_args arguments);

template <class Exception>
[[noreturn, gnu::cold, gnu::noinline]] void throw_formatted(fmt::string_view format,
                                                            fmt::format_args arguments) {
  throw Exception(format_in_context(format, arguments));
}

template <class Exception, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw_formatted<Exception>(format, fmt::make_format_args(args...));
}

// Deferred work runs during some later op, perhaps in another module. During this scope, errors
// name `op`, the op that requested the work, instead of the op and module now in progress.
class [[nodiscard]] ErrorOrigin {
 public:
  explicit ErrorOrigin(const char* op) : op_(detail::modes.op, op) {}

 private:
  detail::Override<const char*> op_;
  detail::Override<bool> forward_{detail::modes.backward, false};
  detail::Override<const detail::ModuleScope*> no_module_{detail::modes.module, nullptr};
};

// `dim` as a position in 0..rank-1. As in PyTorch, a 0-dim tensor accepts 0 and -1.
int64_t wrap_dim(int64_t dim, int64_t rank);

// The same for a set of dimensions, none of which may be named twice.
Dims wrap_dims(const Dims& dims, int64_t rank);

template <class T>
struct FormatByToString : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

}  // namespace wick

template <>
struct fmt::formatter<wick::Dims> : wick::FormatByToString<wick::Dims> {};
template <>
struct fmt::formatter<wick::DType> : wick::FormatByToString<wick::DType> {};
template <>
struct fmt::formatter<wick::Device> : wick::FormatByToString<wick::Device> {};
template <>
struct fmt::formatter<wick::Scalar> : wick::FormatByToString<wick::Scalar> {};
