// Splits the bytes of a CSV file into cells. libcsv handles the quoting. This file counts the lines
// and infers the separator.
//
// Read next: table.cpp, which gives the cells a meaning.
#include "csv_cells.hpp"

#include <csv.h>

#include <algorithm>
#include <map>

#include "cell.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

constexpr int64_t kMaxBytes = int64_t{2} << 30;  // so that CsvCells can use 32-bit offsets
constexpr size_t kTitleRecords = 10;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Removes the first line from `text` and returns it, with its ending: LF, CRLF or a lone CR.
std::string_view take_line(std::string_view& text) {
  size_t length =
      std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }) - text.begin();
  length += text.substr(length).starts_with("\r\n") ? 2 : 1;
  const std::string_view line = text.substr(0, length);
  text.remove_prefix(line.size());
  return line;
}

// Feeds libcsv a line at a time, and collects the cells and records that its callbacks report.
class Parser {
 public:
  explicit Parser(char separator) {
    // Strict mode. In the lenient mode, a stray quote would silently swallow the rows after it.
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, 1 << 16);
    csv.separator = separator;
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { csv_free(&parser_); }

  // Returns false if a quote is misplaced. `record_line` is then the line where that record began.
  bool parse(std::string_view text, int64_t first_line, size_t most_records) {
    for (line_ = 1; line_ < first_line && !text.empty(); ++line_) take_line(text);
    // Files from save_csv start with a quote. In other files, a leading apostrophe is part of its
    // cell, not a formula guard.
    has_guards_ = text.starts_with('"');
    for (record_line = line_; !text.empty(); ++line_) {
      if (csv.records.size() >= most_records) return true;
      const std::string_view line = take_line(text);
      if (csv_parse(&parser_, line.data(), line.size(), end_cell, end_record, this) < line.size()) {
        if (csv_error(&parser_) == CSV_ENOMEM) throw std::bad_alloc();
        return false;
      }
    }
    return csv_fini(&parser_, end_cell, end_record, this) == 0;
  }

  CsvCells csv;
  uint32_t record_line = 1;

 private:
  static void end_cell(void* chars, size_t count, void* self) {
    Parser& parser = *static_cast<Parser*>(self);
    CsvCells& csv = parser.csv;
    std::string_view cell(static_cast<const char*>(chars), count);
    if (parser.has_guards_ && cell.starts_with('\'') && needs_formula_guard(cell.substr(1))) {
      cell.remove_prefix(1);
    }
    csv.chars += trim(cell);
    csv.bounds.push_back(static_cast<uint32_t>(csv.chars.size()));
  }

  static void end_record(int /*line_end*/, void* self) {
    Parser& parser = *static_cast<Parser*>(self);
    CsvCells& csv = parser.csv;
    const uint32_t first =
        csv.records.empty() ? 0 : csv.records.back().first + csv.records.back().width;
    const auto width = static_cast<uint32_t>(csv.bounds.size() - 1 - first);
    const bool has_ended = parser.record_line > parser.line_;  // CRLF calls this twice
    if (width > 0) {
      csv.records.push_back({parser.record_line, first, width});
    } else if (!has_ended && !csv.records.empty() && !csv.first_blank_line) {
      csv.first_blank_line = parser.line_;
    }
    parser.record_line = parser.line_ + 1;
  }

  csv_parser parser_{};
  uint32_t line_ = 1;
  bool has_guards_ = false;
};

// Each record votes for its number of cells, and the separator that splits the most records into
// the same number wins. The comma is tried last and loses ties, because it also occurs inside
// numbers and names.
//
// Title lines must not vote. The true separator splits the header and every record below it. So if
// a separator leaves one of the first few records unsplit, the records above that one are not part
// of the table, and their votes are discarded.
char find_separator(std::string_view text, int64_t first_line) {
  std::map<int64_t, char> by_votes{{0, ','}};  // the first separator to get each number of votes
  for (const char separator : {'\t', ';', '|', ','}) {
    Parser parser(separator);
    parser.parse(text, first_line, kSampleRecords);
    std::map<uint32_t, int64_t> votes;
    const std::vector<CsvCells::Record>& records = parser.csv.records;
    for (size_t i = 0; i < records.size(); ++i) {
      if (records[i].width > 1) {
        ++votes[records[i].width];
      } else if (i < kTitleRecords && 2 * i < records.size()) {
        votes.clear();
      }
    }
    for (const auto& [width, count] : votes) by_votes.emplace(count, separator);
  }
  return by_votes.rbegin()->second;
}

void require_text(const InputFile& file, std::string_view text) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    const bool has_nul = line.find('\0') != std::string_view::npos;
    if (!has_nul && is_utf8(line)) continue;
    file.refuse_as_not("CSV in UTF-8",
                       fmt::format("line {} has {}. Save it again as \"CSV UTF-8\"", number,
                                   has_nul ? "a NUL byte, as UTF-16 does" : "another encoding"));
  }
}

}  // namespace

CsvCells read_cells(const InputFile& file, const CsvOptions& options) {
  if (file.size() > kMaxBytes) {
    refuse(file.path(), "it has {} bytes; the limit for CSV is {} GiB.", file.size(),
           kMaxBytes >> 30);
  }
  const std::string bytes = file.read(0, file.size());
  std::string_view text = bytes;
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  require_text(file, text);

  const int64_t first_line = options.header_line.value_or(1);
  Parser parser(options.separator ? *options.separator : find_separator(text, first_line));
  parser.csv.chars.reserve(text.size());
  if (!parser.parse(text, first_line, SIZE_MAX)) {
    refuse(file.path(),
           "line {} has a quote that is out of place or never closed. A cell with a quote in it "
           "is written \"like \"\"this\"\"\". If spaces divide the cells, give the separator "
           "with .separator.",
           parser.record_line);
  }
  return std::move(parser.csv);
}

}  // namespace wick::data
