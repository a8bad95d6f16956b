// StateDict keeps a vector for the order of its entries, and a map for look-up by name.
#include <wick/state_dict.hpp>

#include "check.hpp"

namespace wick {

StateDict::StateDict(std::initializer_list<Entry> entries) {
  for (const auto& [name, tensor] : entries) set(name, tensor);
}

void StateDict::set(const std::string& name, Tensor tensor) {
  if (!tensor.defined()) fail<ValueError>("the tensor given for '{}' is undefined.", name);
  const auto [position, is_new] = positions_.try_emplace(name, entries_.size());
  if (is_new) entries_.emplace_back(name, Tensor());
  entries_[position->second].second = std::move(tensor);
}

void StateDict::erase(const std::string& name) {
  const auto removed = positions_.extract(name);
  if (removed.empty()) return;
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(removed.mapped()));
  for (auto& [other, position] : positions_) {
    if (position > removed.mapped()) --position;
  }
}

const Tensor& StateDict::at(const std::string& name) const {
  const auto position = positions_.find(name);
  if (position == positions_.end()) fail<ValueError>("there is no tensor called '{}'.", name);
  return entries_[position->second].second;
}

StateDict StateDict::clone() const {
  StateDict copy = *this;
  for (auto& [name, tensor] : copy.entries_) tensor = tensor.detach().clone();
  return copy;
}

void StateDict::merge(const std::string& prefix, const StateDict& other) {
  if (&other == this) return merge(prefix, StateDict(other));  // the loops must not grow `other`
  for (const auto& [name, tensor] : other) set(prefix + name, tensor);
  for (const auto& [key, text] : other.metadata) metadata[prefix + key] = text;
}

StateDict StateDict::under(const std::string& prefix) const {
  StateDict part;
  for (const auto& [name, tensor] : entries_) {
    if (name.starts_with(prefix)) part.set(name.substr(prefix.size()), tensor);
  }
  for (const auto& [key, text] : metadata) {
    if (key.starts_with(prefix)) part.metadata[key.substr(prefix.size())] = text;
  }
  return part;
}

void StateDict::require_same_layout(const StateDict& expected) const {
  std::string problems;
  int count = 0;
  constexpr int kMaxShown = 12;
  const auto note = [&](const std::string& name, const std::string& problem) {
    if (++count <= kMaxShown) problems += fmt::format("\n  '{}' {}", name, problem);
  };
  for (const auto& [name, wanted] : expected) {
    if (!contains(name)) {
      note(name, "is missing");
    } else if (at(name).shape() != wanted.shape()) {
      note(name, fmt::format("is {} but should be {}", at(name).shape(), wanted.shape()));
    } else if (kind_of(at(name).dtype()) != kind_of(wanted.dtype())) {
      note(name, fmt::format("is {} but should be {}", at(name).dtype(), wanted.dtype()));
    }
  }
  for (const auto& [name, tensor] : entries_) {
    if (!expected.contains(name)) note(name, "is not expected");
  }
  if (count > kMaxShown) problems += fmt::format("\n  and {} more", count - kMaxShown);
  if (count > 0) {
    fail<ShapeError>("the saved state does not fit, so nothing was loaded:{}", problems);
  }
}

}  // namespace wick
