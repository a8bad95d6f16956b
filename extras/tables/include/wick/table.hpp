// Table: a CSV file, as people save them, with its columns found by name.
//
//   const data::Table table = data::load_csv("penguins.csv");
//   Tensor x = table.numbers({"bill_length_mm", "body_mass_g"});
//   auto [y, classes] = table.labels("species");
//
// Cells stay as text until their column is requested, so a column of notes does no harm. A cell of
// the wrong type is a FileError that gives its line and column: it never becomes 0 or NaN. An
// ambiguous file is a FileError too, which names the option that settles the ambiguity.
//
// Read next: encoder.hpp, which turns any column, even with missing values, into network inputs.
#pragma once

#include <variant>
#include <wick/creation.hpp>

namespace wick::data {

// What to do with a row that seems to summarize others, such as a Total. If no choice is made, such
// a row is an error.
enum class SummaryRows : std::uint8_t { skip, keep };

// The CSV dialect and layout. Each std::optional that is left empty is inferred from the file, or
// is an error if the file leaves it ambiguous.
struct CsvOptions {
  std::optional<char> separator{};         // comma, semicolon, tab or |; a space only if given
  std::optional<char> decimal{};           // point or comma
  std::optional<int64_t> header_line{};    // counted from 1; the lines above it are skipped
  std::vector<std::string> keep_labels{};  // real labels that look missing, as NA for Namibia
  std::optional<SummaryRows> summary_rows{};
  bool no_header = false;  // the first row is data, and the columns are "column 1", "column 2", ...
  bool row_names = false;  // the header has no cell for the first column, as from R's write.table
  bool skip_empty_rows = false;  // a row such as ",," is spacing, and not a row of missing values
  std::optional<bool> day_first{};   // whether 03/09/2024 is in September, or in March
  std::optional<int> latest_year{};  // a year of two digits is read as no later than this
};

// A column as classes, ready for `cross_entropy`.
struct Labels {
  Tensor indices;                    // [rows] int64, into `classes`
  std::vector<std::string> classes;  // sorted: numbers by value, then text
};

// The cells of a file, from `load_csv`. Copies share them.
class Table {
 public:
  int64_t rows() const;               // of data, without the header
  int64_t line(int64_t row) const;    // where a row starts in the file, counted from 1
  const CsvOptions& options() const;  // as they were given

  // An unnamed first column is left out if it counts the rows from 0 or 1, and is otherwise
  // "column 1".
  const std::vector<std::string>& columns() const;

  // The file's spelling of `name`. If no name matches exactly, the search ignores ASCII case, and
  // treats spaces as underscores. Every method below looks up its column in this way.
  const std::string& column(const std::string& name) const;

  // False for a column that was meant to hold numbers, even if it is all NaN, or all like $12.
  bool is_text(const std::string& name) const;

  // Whether the column is text, or at most ten whole numbers that repeat, such as 0 and 1.
  bool holds_classes(const std::string& name) const;

  std::vector<std::string> text(const std::string& name) const;  // as written, but trimmed
  Labels labels(const std::string& name) const;                  // 7, 07 and 7.0 are three classes

  // [rows, names.size()], as float32 or, if asked, float64.
  Tensor numbers(const std::vector<std::string>& names, const TensorOptions& options = {}) const;

  // For each row, whether its cell is a gap: empty, or a marker of a missing value such as NA or ?.
  std::vector<bool> gaps(const std::string& name) const;

  std::vector<double> values(const std::string& name) const;  // numbers, with NaN for each gap

  // Days since the start of 1970, with NaN for each gap. The two `usual_` arguments are fallbacks,
  // used only where this table's cells and options leave a date ambiguous.
  std::vector<double> dates(const std::string& name, std::optional<bool> usual_day_first = {},
                            std::optional<int> usual_latest_year = {}) const;

  // Whether the day precedes the month, from the options or else from the first unambiguous date,
  // such as 25/03/2024. Empty if neither settles it.
  std::optional<bool> is_day_first(const std::string& name) const;

  // A table of just the given rows, counted from 0. It shares this table's text and line numbers.
  Table select(const std::vector<int64_t>& rows) const;

 private:
  struct Contents;
  friend Table load_csv(const std::string& path, const CsvOptions& options);
  explicit Table(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

// Reads a UTF-8 file of up to 2 GiB. docs/files.md says how the dialect is inferred.
Table load_csv(const std::string& path, const CsvOptions& options = {});

// One column for `save_csv`: text, or numbers.
struct Column {
  std::string name;
  std::variant<std::vector<std::string>, Tensor> cells;  // a tensor is [rows]
};

// Writes CSV with commas, decimal points and UTF-8. Text that a spreadsheet would run as a formula
// gets a leading ', which tells a spreadsheet that the cell is text. load_csv removes it again.
std::string to_csv(const std::vector<Column>& columns);
void save_csv(const std::string& path, const std::vector<Column>& columns);

}  // namespace wick::data
