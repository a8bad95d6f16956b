// Counting pairs of an actual and a predicted class. Only pairs that occur take memory.
#include <algorithm>
#include <map>
#include <wick/confusion.hpp>

#include "cell.hpp"
#include "check.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Pair = std::pair<int64_t, int64_t>;  // actual, predicted

constexpr size_t kMostClasses = 20;
constexpr size_t kMistakesListed = 10;

std::string list_mistakes(const std::map<Pair, int64_t>& counts,
                          const std::vector<std::string>& classes) {
  std::multimap<int64_t, Pair, std::greater<>> commonest;
  for (const auto& [pair, count] : counts) {
    if (pair.first != pair.second) commonest.emplace(count, pair);
    if (commonest.size() > kMistakesListed) commonest.erase(std::prev(commonest.end()));
  }
  std::string text;
  for (const auto& [count, pair] : commonest) {
    text += fmt::format("{} of {} taken for {}\n", count, quote(classes[pair.first]),
                        quote(classes[pair.second]));
  }
  return text;
}

}  // namespace

std::string confusion_matrix(const Tensor& actual, const Tensor& predicted,
                             const std::vector<std::string>& classes) {
  if (actual.dim() != 1 || actual.shape() != predicted.shape()) {
    fail<ShapeError>("confusion_matrix: it takes two vectors of one length, not {} and {}.",
                     actual.shape(), predicted.shape());
  }
  const std::vector<int64_t> rows = actual.to_vector<int64_t>();
  const std::vector<int64_t> columns = predicted.to_vector<int64_t>();
  std::map<Pair, int64_t> counts;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const int64_t index : {rows[i], columns[i]}) {
      if (index >= 0 && index < std::ssize(classes)) continue;
      fail<ValueError>("confusion_matrix: there is no class {} among {}.", index, classes.size());
    }
    ++counts[{rows[i], columns[i]}];
  }
  if (classes.size() > kMostClasses) return list_mistakes(counts, classes);

  // A line break in a class's name would break the matrix.
  std::vector<std::string> names(classes.size());
  std::ranges::transform(classes, names.begin(), plain_spaces);
  const std::string corner = "actual \\ predicted";
  size_t margin = corner.size();
  for (const std::string& name : names) margin = std::max(margin, name.size());
  const size_t digits = std::to_string(rows.size()).size();
  const auto line = [&](const std::string& start, const auto& cell) {
    std::string text = fmt::format("{:<{}}", start, margin);
    for (size_t j = 0; j < names.size(); ++j) {
      text += fmt::format("  {:>{}}", cell(j), std::max(digits, names[j].size()));
    }
    return text + '\n';
  };
  std::string text = line(corner, [&](size_t j) { return names[j]; });
  for (size_t i = 0; i < names.size(); ++i) {
    text += line(names[i], [&](size_t j) { return counts[Pair(i, j)]; });
  }
  return text;
}

}  // namespace wick::data
