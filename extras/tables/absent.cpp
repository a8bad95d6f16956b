// Stubs for a build without tables. A program still links, and gets an error that names the cause.
#include <wick/confusion.hpp>
#include <wick/encoder.hpp>

#include "check.hpp"

namespace wick::data {
namespace {

using std::string;
using Names = std::vector<string>;

[[noreturn]] void absent() {
  fail<FileError>(
      "this Wick was built without tables. Install libcsv, and build with -Dtables=enabled.");
}

}  // namespace

Table load_csv(const string&, const CsvOptions&) { absent(); }
string to_csv(const std::vector<Column>&) { absent(); }
void save_csv(const string&, const std::vector<Column>&) { absent(); }
Target read_target(const Table&, const string&, std::optional<bool>) { absent(); }
string confusion_matrix(const Tensor&, const Tensor&, const Names&) { absent(); }

int64_t Table::rows() const { absent(); }
int64_t Table::line(int64_t) const { absent(); }
const CsvOptions& Table::options() const { absent(); }
const Names& Table::columns() const { absent(); }
const string& Table::column(const string&) const { absent(); }
bool Table::is_text(const string&) const { absent(); }
bool Table::holds_classes(const string&) const { absent(); }
Names Table::text(const string&) const { absent(); }
Labels Table::labels(const string&) const { absent(); }
Tensor Table::numbers(const Names&, const TensorOptions&) const { absent(); }
std::vector<bool> Table::gaps(const string&) const { absent(); }
std::vector<double> Table::values(const string&) const { absent(); }
std::vector<double> Table::dates(const string&, std::optional<bool>, std::optional<int>) const {
  absent();
}
std::optional<bool> Table::is_day_first(const string&) const { absent(); }
Table Table::select(const std::vector<int64_t>&) const { absent(); }

Encoded Encoded::rows(const Tensor&) const { absent(); }
Encoder Encoder::fit(const Table&, const Names&, const Names&, const Names&, const Names&) {
  absent();
}
Encoded Encoder::operator()(const Table&) const { absent(); }
int64_t Encoder::categories() const { absent(); }
StateDict Encoder::state_dict() const { absent(); }
void Encoder::check_state_dict(const StateDict&) const { absent(); }
void Encoder::load_state_dict(const StateDict&) { absent(); }

}  // namespace wick::data
