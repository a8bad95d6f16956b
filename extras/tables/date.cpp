// Parsing dates. The C library's strptime reads the fields. This file lists the layouts to try, and
// adds the checks that strptime lacks: it accepts 30 February, and reads 3/9/24 as the year 24.
#include "date.hpp"

#include <chrono>
#include <clocale>
#include <cstring>
#include <ctime>
#include <string>

namespace wick::data {
namespace {

using namespace std::chrono;

constexpr size_t kShortest = 6;  // 3/9/24
constexpr size_t kLongest = 64;

// Returns the unparsed rest of `text`, or null if it does not match `layout`. Months have their
// English names, whatever the program's locale.
const char* match(const char* text, const char* layout, std::tm& fields) {
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  return strptime_l(text, layout, &fields, english);
}

// Parses the time of day that follows a date in a cell, as a fraction of a day.
std::optional<double> parse_time(const char* text) {
  if (*text == '\0') return 0;
  if (std::strchr("T ,", *text) == nullptr) return {};
  for (const char* layout :
       {" %I:%M:%S %p", " %I:%M %p", " %H:%M:%S", " %H:%M", "%H%M%S", "%H%M"}) {
    std::tm time{};
    const char* rest = match(text + 1, layout, time);
    if (rest == nullptr) continue;
    double fraction = 0;  // of a second
    if (std::string_view(layout).ends_with('S') && (*rest == '.' || *rest == ',')) {
      for (double unit = 0.1; std::strspn(++rest, "0123456789") > 0; unit /= 10)
        fraction += (*rest - '0') * unit;
    }
    for (const char* zone : {"", " %z", " UTC", " GMT"}) {
      const char* end = match(rest, zone, time);
      if (end == nullptr || *end != '\0') continue;
      return (time.tm_hour * 3600 + time.tm_min * 60 + time.tm_sec + fraction - time.tm_gmtoff) /
             86'400;
    }
  }
  return {};
}

}  // namespace

int this_year() {
  return static_cast<int>(year_month_day(floor<days>(system_clock::now())).year());
}

std::optional<double> parse_date(std::string_view cell, bool day_first, int latest_year) {
  if (cell.size() < kShortest || cell.size() > kLongest || cell.find('\0') != cell.npos) return {};
  if (cell.find_first_of("0123456789") == cell.npos) return {};
  const std::string text(cell);
  const auto either = [&](const char* day, const char* month) { return day_first ? day : month; };
  // A date with points has its day first. 1.2.10 is likelier a version number, so a year of two
  // digits is accepted only in the form 01.02.10.
  const char* short_with_points = text[2] == '.' && text[5] == '.' ? "%d.%m.%y" : "%d.%m.%Y";
  for (const char* layout : {"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", short_with_points,
                             either("%d/%m/%Y", "%m/%d/%Y"), either("%d/%m/%y", "%m/%d/%y"),
                             either("%d-%m-%Y", "%m-%d-%Y"), "%d %b %Y", "%d-%b-%Y", "%d-%b-%y",
                             "%b %d, %Y", "%b %Y", text.find('T') == 8 ? "%Y%m%d" : "%Y-%m"}) {
    std::tm fields{};
    fields.tm_mday = 1;  // where only a month is given
    const char* rest = match(text.c_str(), layout, fields);
    if (rest == nullptr) continue;
    int its_year = fields.tm_year + 1900;
    if (std::strchr(layout, 'y') != nullptr)
      its_year = latest_year - ((latest_year - its_year % 100) % 100);
    const year_month_day date = year(its_year) / (fields.tm_mon + 1) / fields.tm_mday;
    if (!date.ok() || date.year() < year(1000)) continue;
    if (const auto time = parse_time(rest))
      return sys_days(date).time_since_epoch().count() + *time;
  }
  return {};
}

}  // namespace wick::data
