// Reading the target column. A missing target cannot be imputed as a missing feature is, since the
// model would be trained and tested on a made-up answer. So its row is left out.
#include <algorithm>
#include <set>
#include <wick/encoder.hpp>

#include "cell.hpp"
#include "check.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

constexpr size_t kMaxClasses = 1000;

Table rows_with_target(const Table& table, const std::string& name,
                       std::vector<std::string>& notes) {
  const std::vector<bool> gaps = table.gaps(name);
  const std::vector<std::string> cells = table.text(name);
  std::vector<int64_t> rows;
  std::vector<std::string_view> marks;  // the gaps that are not empty
  for (int64_t row = 0; row < table.rows(); ++row) {
    if (!gaps[row]) rows.push_back(row);
    if (gaps[row] && !cells[row].empty()) marks.emplace_back(cells[row]);
  }
  // Among labels, a None or an NA on over a tenth of the rows may well be a class. Then all rows
  // are kept, so that `Table::labels` reports the problem. They are also kept if none has a target.
  const bool may_be_class = !marks.empty() && table.is_text(name);
  if (rows.empty() || (may_be_class && 10 * marks.size() > cells.size())) return table;

  if (const size_t count = cells.size() - rows.size(); count > 0) {
    notes.push_back(
        fmt::format("leaving out {} row{} with no {}.", count, count == 1 ? "" : "s", quote(name)));
    if (may_be_class)
      notes.back() += fmt::format(" If {} is a class, name it in .keep_labels.", quote(marks[0]));
  }
  return table.select(rows);
}

// "Oak" and "oak" may be two classes, and a label on one row may be real, but a typo is likelier.
void note_misspelt_labels(const Labels& labels, std::vector<std::string>& notes) {
  std::vector<int64_t> rows(labels.classes.size());
  for (const int64_t index : labels.indices.to_vector<int64_t>()) ++rows[index];
  std::set<std::string> seen;
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool has_twin = !seen.insert(fold(labels.classes[i])).second;
    if (!has_twin && rows[i] > 1) continue;
    notes.push_back(
        fmt::format("the class {} {}. Check its spelling.", quote(labels.classes[i]),
                    has_twin ? "differs from another only in case" : "has only one row"));
  }
}

}  // namespace

Target read_target(const Table& table, const std::string& name, std::optional<bool> classify) {
  std::vector<std::string> notes;
  const Table rows = rows_with_target(table, table.column(name), notes);
  if (!(classify ? *classify : rows.holds_classes(name))) {
    return {rows, rows.numbers({name}, {.dtype = DType::float64}), {}, notes};
  }
  const Labels labels = rows.labels(name);
  if (labels.classes.size() < 2 || labels.classes.size() > kMaxClasses) {
    fail<ValueError>("classifying needs 2 to {} classes, and {} has {}.", kMaxClasses, quote(name),
                     labels.classes.size());
  }
  note_misspelt_labels(labels, notes);
  return {rows, labels.indices, labels.classes, notes};
}

}  // namespace wick::data
