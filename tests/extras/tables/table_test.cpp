// CSV: a file as people save it reads like a clean one, or is refused with its line and column.
#include <locale>

#include "limits.hpp"
#include "scratch.hpp"
#include "testing.hpp"

using namespace std::literals;

namespace {

using Strings = std::vector<std::string>;

data::Table table_of(const std::string& text, const data::CsvOptions& options = {}) {
  const Scratch scratch;
  return data::load_csv(scratch.write("table.csv", text), options);
}

std::vector<float> column_a(const std::string& text, const data::CsvOptions& options = {}) {
  return table_of(text, options).numbers({"a"}).to_vector<float>();
}

}  // namespace

TEST_CASE("the same table reads the same however it was saved") {
  const std::string text = GENERATE(
      as<std::string>(), "leaf_size,mass,kind\n1.5,1065,oak\n-2,0.25,elm\n",
      "leaf_size;mass;kind\n1,5;1065;oak\n-2;0,25;elm\n",
      "leaf_size\tmass\tkind\n1,5\t1065\toak\n-2\t0,25\telm\n",
      "leaf_size|mass|kind\n1.5|1065|oak\n-2|0.25|elm",
      "leaf_size,mass,kind\n\"1,5\",1065,oak\n-2,\"0,25\",elm\n",
      "\xEF\xBB\xBFleaf_size,mass,kind\r\n1.5,1065,oak\r-2,0.25,elm\r\n",
      "\"leaf_size\";\"mass\";\"kind\"\n\"1.5\";\"1065\";\" oak\"\n\"-2\";\"0.25\";\"elm\"\n",
      "\n leaf_size , mass, kind \n\n1.5, 1065 , oak\n  \n-2, 0.25, \"elm\"\n\n",
      "Trees, by size\n\nleaf_size,mass,kind\n1.5,1065,oak\n-2,0.25,elm\n",
      ";;\nTrees;;\nExported:;today;\n;;\nleaf_size;mass;kind\n1,5;1065;oak\n-2;0,25;elm\n",
      "leaf\u00a0size,mass\u00a0,kind\n1.5\u00a0,\u20091065,oak\u00a0\n\u00a0\n-2,0.25,\u3000elm\n",
      "sep=;\nleaf_size;mass;kind;\n1,5;1065;oak;\n-2;0,25;elm;\n",
      "Leaf Size,MASS,Kind\n+15e-1,1.065E3,oak,\n-2.,.25,elm,\n",
      "leaf_size;mass;kind\n1,5;1065;oak\n-2;0.25;elm\n",
      ",kind,note,mass,leaf_size\n0,oak,\"two\nlines\",1065,1.5\n1,elm,,0.25,-2\n");
  CAPTURE(text);
  const data::Table table = table_of(text);
  CHECK(equal(table.numbers({"leaf_size", "mass"}), tensor({{1.5, 1065.0}, {-2.0, 0.25}})));
  const auto [indices, classes] = table.labels("kind");
  CHECK(classes == Strings{"elm", "oak"});
  CHECK(equal(indices, tensor({1, 0})));
}

TEST_CASE("a cell that is not a number is reported with its line and column") {
  const std::string cell = GENERATE("", "NaN", "inf", "1.5x", "n/a", "#DIV/0!", "1e999", "1e39",
                                    "0x10", "+-1", "\"1,234.5\"");
  CAPTURE(cell);
  // The line is the one an editor shows: blank lines and those inside quotes count.
  CHECK_THROWS_WITH(column_a("b,a\r\n\"x\r\ny\",1.5\r\n\r\nz," + cell + "\r\n"),
                    Mentions("line 5, column 2 (\"a\")"));
}

TEST_CASE("a file that is broken or ambiguous is refused, with the cause") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {"a,b\n1,2\n3\n4,5\n", "line 3 ends before column 2"},
      {"a,b\n1,2\n3,4,5\n6,7\n", "line 3, column 3: \"5\" has no name"},
      {"1.5,2\n3,4\n", "should name the columns"},
      {"a\n1,5\n2,5\n", "give \";\" with .separator"},
      {"\"a\" \"b\"\n1 2\n", "If spaces divide the cells"},
      {"a,b\n", "no rows"},
      {"\n,,\n", "no table"},
      {"a,b\nkg,m\n1,2\n", "units"},
      {"a,a\n1,2\n", "both called"},
      {"x,y\n1,2\n", "no column \"a\". The header on line 1 has \"x\", \"y\""},
      {"a,b\n1,\"x\n2,y\n3,z\n", "line 2 has a quote"},
      {"a,b\n1,\"x\n2,\"y\"\n", "line 2 has a quote"},
      {"a;b\n1.234;x\n", "ambiguous"},
      {"a;b\n1,234;x\n", "ambiguous"},
      {"a\tb\n950\tx\n1.234\ty\n", "line 3, column 1 (\"a\"): \"1.234\" is ambiguous"},
      {"a|b\n-1.234|x\n950|y\n", "ambiguous"},
      {"a,b\n950,x\n1.234,y\n", "ambiguous"},
      {"a\tb\n2.250\t1\n1.125\t2\n", "line 2, column 1 (\"a\"): \"2.250\" is ambiguous"},
      {"a;b;c\n2.250;0,5;1.5\n1.125;2;3.5\n", "ambiguous"},
      {"a;b\n2.250;2.0 TDI\n", "ambiguous"},
      {"a,b\n2.250,\"1.234,5\"\n", "ambiguous"},
      {"a,b\n2.250,\"12,5 %\"\n", "ambiguous"},
      {"a,b\n12.5%,x\n", "sign or unit"},
      {"Sales, by year\na,b\n1,2\n", "Line 2 has that name: if it names the columns, give"},
      {"Sales, by year, net\na,b\n1,2\n3,4\n", "If line 1 is a title, give the header line"},
      {"Sales,Q3\na,b,c\n1,2,\n3,4,\n", "If line 1 is a title, give the header line"},
      {"Lab, May\na;b, cm\nx;1,5\ny;2,5\n", "If \";\" divides the cells, give the separator"},
      {"a,b\n\"1,234\",x\n", "thousands"},
      {"a;b\n1\u00a0234,5;0,5\n", "thousands"},
      {"a;b\n1.234;x\n0,5;y\n", "not a number with a decimal comma"},
      {"a,b\n1,caf\xe9\n", "line 2 has another encoding"},
      {"\xff\xfe"
       "a\0,\0b\0"s,
       "UTF-16"},
  }));
  CAPTURE(text);
  CHECK_THROWS_WITH(column_a(text), Mentions(cause));
}

TEST_CASE("another cell of the column, or an option, settles an ambiguous decimal mark") {
  CHECK(column_a("a;b\n1,125;x\n0,5;y\n") == std::vector{1.125F, 0.5F});
  CHECK(column_a("a;b\n1.125;x\n", {.decimal = '.'}) == std::vector{1.125F});
  CHECK(column_a("a\n1,5\n", {.separator = ';'}) == std::vector{1.5F});
  CHECK(column_a("A \"title\na,2020\n1,2\n", {.header_line = 2}) == std::vector{1.0F});
  CHECK(column_a("a,b\n950,0.5\n1.125,2\n") == std::vector{950.0F, 1.125F});
  CHECK(column_a("a,b\n2.250,1\n1.125,2\n") == std::vector{2.25F, 1.125F});
  CHECK(column_a("a,b\n2.250,\"1, 2\"\n1.125,1.2.2024\n") == std::vector{2.25F, 1.125F});
  CHECK(column_a("a\tb\n2.5\t1,2\n1.125\tx\n") == std::vector{2.5F, 1.125F});
  CHECK(column_a("a\tb\n950\tx\n1.125\ty\n", {.decimal = '.'}) == std::vector{950.0F, 1.125F});
  CHECK(column_a("Sales, by year\na,b\n1,2\n", {.header_line = 2}) == std::vector{1.0F});
  CHECK(column_a("A,a\n1,2\n") == std::vector{2.0F});
}

TEST_CASE("another column never chooses the decimal mark") {
  const std::string text =
      GENERATE(as<std::string>(), "a,ages\n\"52,300\",\"3,5\"\n\"61,250\",\"12\"\n",
               "a,ages\n\"52,300\",3.5\n\"61,250\",12\n", "a;ages\n52,300;3,5\n61,250;12\n",
               "a;version\n52.300;3.5\n61.250;12\n", "a\tprice\n52,300\t3,5 €\n950\t12 €\n");
  CAPTURE(text);
  CHECK_THROWS_WITH(column_a(text), Mentions("line 2, column 1", "thousands", ".decimal"));
  const char mark = text.find("52.300") == text.npos ? ',' : '.';
  CHECK(column_a(text, {.decimal = mark}).front() == 52.3F);
}

TEST_CASE("a first row that may be data is refused, and no_header reads it") {
  const auto [text, first] = GENERATE(table<std::string, std::string>({
      {"red,small,round,1.5\nblue,big,flat,2\ngreen,tiny,long,3\n", "red"},
      {"yes\tsee you\nno\twin a prize\nyes\tat five\n", "yes"},
      {"1.5,2,\n3,4,\n5,7,\n", "1.5"},
      {"0;2,5\n1;4\n2;7\n", "0"},
      {"oak,?\nelm,4\nash,7\n", "oak"},
      {"oak,$12\nelm,$4\nash,$7\n", "oak"},
      {"2024-01-31,oak\n2024-02-01,elm\n2024-02-02,ash\n", "2024-01-31"},
      {"oak,,tall\nelm,green,low\nash,grey,wide\n", "oak"},
      {"1,,3\n4,5,6\n7,8,8\n", "1"},
      {"7\n8\n9\n", "7"},
  }));
  CAPTURE(text);
  CHECK_THROWS_WITH(table_of(text), Mentions("line ", ".no_header", ".header_line"));
  const data::Table table = table_of(text, {.no_header = true});
  CHECK(table.rows() == 3);
  CHECK(table.text("column 1").front() == first);
}

TEST_CASE("a table with no header has numbered columns, and rows of one length") {
  const data::Table table = table_of("0,2,\n1,4,\n", {.no_header = true});
  CHECK(table.columns() == Strings{"column 1", "column 2"});
  CHECK(equal(table.numbers({"column_2", "column_1"}), tensor({{2.0, 0.0}, {4.0, 1.0}})));
  CHECK(table_of("Title\n1,2\n", {.header_line = 2, .no_header = true}).rows() == 1);
  CHECK_THROWS_WITH(table_of("1,2\n3,4,5\n", {.no_header = true}), Mentions("line 2 has 3 cells"));
  CHECK_THROWS_WITH(table_of("1,2\n3\n", {.no_header = true}), Mentions("line 2 ends before"));
}

TEST_CASE("names that only resemble data are names, if need be by header_line") {
  CHECK(table_of("RI,Na,1/22/20\n1.5,13,7\n").columns() == Strings{"RI", "Na", "1/22/20"});
  CHECK(table_of("Trees\nname,city,kind\nIda,Rome,oak\n").rows() == 1);
  CHECK(table_of("land,2020\nPeru,33\n", {.header_line = 1}).columns() == Strings{"land", "2020"});
}

TEST_CASE("a header that is one cell short, as R writes it, is refused until row_names is given") {
  const auto [text, columns] = GENERATE(table<std::string, Strings>({
      {"\"a\",\"b\"\n\"1\",1.5,\"oak\"\n\"2\",2.5,\"elm\"\n", {"a", "b"}},
      {"a\tb\nIda\t1.5\toak\nBo\t2.5\telm\n", {"column 1", "a", "b"}},
      {"a,b\nIda,tall,oak\nBo,low,elm\n", {"column 1", "a", "b"}},
      {"b\nIda,oak\nBo,elm\n", {"column 1", "b"}},
  }));
  CAPTURE(text);
  CHECK_THROWS_WITH(table_of(text), Mentions("line 1", ".row_names"));
  CHECK_THROWS_WITH(table_of(text, {.header_line = 1}), Mentions("line 2", ".row_names"));
  const data::Table table = table_of(text, {.row_names = true});
  CHECK(table.columns() == columns);
  CHECK(table.text("b") == Strings{"oak", "elm"});
  CHECK(column_a("\"a\"\n\"1\" 1.5\n", {.separator = ' ', .row_names = true}) == std::vector{1.5F});
}

TEST_CASE("an empty row is a row of gaps, until it is skipped") {
  const auto [text, line] = GENERATE(table<std::string, std::string>({
      {"a,b\n1,2\n,\n3.5,9\n", "line 3"},
      {"a,b\n,\n1,2\n3.5,9\n", "line 2"},
      {"a;b\r\n1;2\r\n3,5;9\r\n;\r\n", "line 4"},
      {"a\tb\n1\t2\n\t\n3.5\t9\n", "line 3"},
      {"a\n1\n\"\"\n3.5\n", "line 3"},
  }));
  CAPTURE(text);
  CHECK(table_of(text).rows() == 3);
  CHECK_THROWS_WITH(column_a(text), Mentions(line, ".skip_empty_rows"));
  CHECK_THROWS_WITH(table_of(text).labels("a"), Mentions(line, ".skip_empty_rows"));
  CHECK(column_a(text, {.skip_empty_rows = true}) == std::vector{1.0F, 3.5F});
}

TEST_CASE("a blank line between the rows of one column may be a missing value") {
  CHECK_THROWS_WITH(table_of("a\r\n1\r\n\r\n2\r\n"), Mentions("line 3", ".skip_empty_rows"));
  CHECK(column_a("a\n1\n\n2\n", {.skip_empty_rows = true}) == std::vector{1.0F, 2.0F});
  CHECK(column_a("\r\na\r\n1\r\n2\r\n\r\n") == std::vector{1.0F, 2.0F});
}

TEST_CASE("a row that may be a summary is refused until it is skipped or kept") {
  const auto [rows, place, count] = GENERATE(table<std::string, std::string, int64_t>({
      {"x,2\ny,3\nz,4\nTotal,10\n", "line 5, column 1: \"Total\"", 4},
      {"x,2\ny,3\nz,4\nTotal,9\n", "line 5, column 1: \"Total\"", 4},
      {"x,2\ny,3\nMax,4\nTotal (kg),9\n", "line 5", 4},
      {"x,2\ny,3\nAverage,4\nTotal,9\n", "line 5", 4},
      {"x,2\ny,3\nz,4\nSUM:,9\nAverage,3\nMax,4\n", "The same goes for line 6, 7.", 6},
      {"x,2\ny,3\nz,4\nmean,3\n", "line 5", 4},
      {"x,2\ny,3\nz,4\nИтого,9\n", "line 5, column 2", 4},
      {"Total,9\nx,2\ny,3\nz,4\n", "line 2", 4},
      {"x,2\ny,3\nNorth Total,5\nz,4\nSouth Total,4\nGrand Total,9\n", "line 4", 6},
      {"x,2\ny,3\nSubtotal,5\nz,4\nSubtotal,4\n", "line 4", 5},
      {"x,2\ny,3\nz,4\n,9\n", "line 5, column 2: \"9\"", 4},
  }));
  const std::string text = "name,a\n" + rows;
  CAPTURE(text);
  CHECK_THROWS_WITH(table_of(text), Mentions(place, ".summary_rows"));
  CHECK(column_a(text, {.summary_rows = data::SummaryRows::skip}) == std::vector{2.0F, 3.0F, 4.0F});
  CHECK(table_of(text, {.summary_rows = data::SummaryRows::keep}).rows() == count);
}

TEST_CASE("data that only resembles a summary is data") {
  const std::string last = GENERATE("Max", "Min", "Count", "Average", "Total Recall");
  const std::string ages = "name,a\nIda,28\nBo,35\nCy,31\nDi,26\n" + last + ",30\n";  // the mean
  CHECK(column_a(ages) == std::vector{28.0F, 35.0F, 31.0F, 26.0F, 30.0F});
  CHECK(table_of(ages, {.summary_rows = data::SummaryRows::skip}).rows() ==
        (last == "Average" ? 4 : 5));
  CHECK(table_of("a,pooling\n3,sum\n1,mean\n5,first\n").rows() == 3);
  CHECK(table_of("a,grade\n3,average\n1,poor\n5,good\n3,average\n").rows() == 4);
  CHECK(table_of("a,film\n1979,Alien\n1990,Total Recall\n1995,Heat\n").rows() == 3);
  CHECK(table_of("a,eclipse\n7,total\n").rows() == 1);
  CHECK(table_of("a\n0\n1\n2\n3\n").rows() == 4);
}

TEST_CASE("an unnamed first column is left out only if it numbers the rows") {
  const auto with_first = [](const Strings& cells) {
    return table_of(",a\n" + cells[0] + ",7\n" + cells[1] + ",8\n" + cells[2] + ",9\n");
  };
  for (const Strings& index : {Strings{"0", "1", "2"}, {"1", "2", "3"}, {"", "", ""}}) {
    CHECK(with_first(index).columns() == Strings{"a"});
  }
  for (const Strings& cells : {Strings{"oak", "elm", "ash"},
                               {"23", "35", "41"},
                               {"2", "0", "1"},
                               {"2", "3", "4"},
                               {"00", "01", "02"},
                               {"0.5", "1.5", "2"},
                               {"1", "0", "1"},
                               {"3750", "3800", "3250"},
                               {"-1", "0", "1"},
                               {"1", "", "3"}}) {
    const data::Table table = with_first(cells);
    CHECK(table.columns() == Strings{"column 1", "a"});
    CHECK(table.text("column 1") == cells);
    CHECK(equal(table.numbers({"a"}).flatten(), tensor({7.0, 8.0, 9.0})));
  }
  const data::Table ages = table_of(",weight\n23,60.5\n35,72\n");
  CHECK(equal(ages.numbers(ages.columns()), tensor({{23.0, 60.5}, {35.0, 72.0}})));
}

TEST_CASE("neither titles nor cells mislead the search for the separator") {
  CHECK(column_a("Run 3, lab\nBerlin, May\na;b\n1,5;x\n2,5;y\n") == std::vector{1.5F, 2.5F});
  CHECK(column_a("a,tags\n1,x;y\n2,y;z\n") == std::vector{1.0F, 2.0F});
}

TEST_CASE("the program's locale changes neither what is read nor what is written") {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new DecimalComma));
  CHECK(column_a("a,b\n1.5,2\n") == std::vector{1.5F});
  CHECK(data::to_csv({{"a", tensor({1.5})}}) == "\"a\"\n1.5\n");
  std::locale::global(before);
}

TEST_CASE("a missing label is not a class") {
  CHECK_THROWS_WITH(table_of("a,b\n1,x\n2,\n3,x\n").labels("b"), Mentions("line 3, column 2"));
  const std::string mark = GENERATE("NaN", "NA", "null", "NULL", "?", "-", "None", "#REF!", "\\N");
  const std::string text = "a,b\n1,x\n2," + mark + "\n";
  CHECK_THROWS_WITH(table_of(text).labels("b"), Mentions("line 3, column 2", "missing value"));
  CHECK(table_of(text, {.keep_labels = {mark}}).labels("b").classes == Strings{mark, "x"});
}

TEST_CASE("labels are one class only if they look the same, and numbers sort by value") {
  const auto [indices, classes] = table_of("a\nA\n10\n7.10\n7\n07\n7.1\n7\n").labels("a");
  CHECK(classes == Strings{"07", "7", "7.1", "7.10", "10", "A"});
  CHECK(equal(indices, tensor({5, 4, 3, 1, 0, 2, 1})));

  const auto classes_of = [](const std::string& text) {
    return table_of(text).labels("a").classes;
  };
  CHECK(classes_of("a;b\n1,0;x\n1;x\n") == Strings{"1", "1,0"});
  CHECK(classes_of("a\n1e3\n1000\n1.000\n+1\n") == Strings{"+1", "1.000", "1000", "1e3"});
  CHECK(classes_of("a\nred oak\u00a0\nred\u00a0oak\n\u200bred oak\n") == Strings{"red oak"});
  CHECK(classes_of("a\n9007199254740992\n9007199254740993\n").size() == 2);
}

TEST_CASE("a column of malformed numbers is not text") {
  const auto is_text = [](const std::string& first, const std::string& rest) {
    return table_of("a,b\n" + first + ",1\n" + rest + ",2\n" + rest + ",3\n", {.separator = ','})
        .is_text("a");
  };
  for (const char* cell :
       {"NaN", "", "inf", "$12", "-$1.50", "12 €", "USD 12", "12.5%", "(3)", "70 kg", "<5", "−2"}) {
    CAPTURE(cell);
    CHECK(!is_text(cell, cell));
  }
  for (const char* cell :
       {"oak", "A1", "class 2", "2nd", "1-low", "2024-01-31", "12 Main Street"}) {
    CAPTURE(cell);
    CHECK(is_text(cell, cell));
  }
  CHECK(is_text("7 Up", "cola"));
  CHECK(is_text("a rare note", ""));
  CHECK(!is_text("1.5", "oak"));
}

TEST_CASE("a table past the size limit is refused without being read") {
  const Scratch scratch;
  std::filesystem::resize_file(scratch.write("huge.csv", "a\n"), int64_t{3} << 30);  // a hole
  CHECK_THROWS_WITH(data::load_csv(scratch.path("huge.csv")), Mentions("limit for CSV is 2 GiB"));
}

TEST_CASE("a saved table reads back exactly, and its text stays text") {
  const Scratch scratch;
  const Strings labels{"a,\"b\"", "two\nlines", "größe", "-1"};
  const Tensor numbers = tensor({0.1, 1.125, -1e-30, 3e20});
  data::save_csv(scratch.path("csv"), {{"label", labels}, {"x;y", numbers}});
  const data::Table table = data::load_csv(scratch.path("csv"));
  CHECK(table.text("label") == labels);
  CHECK(equal(table.numbers({"x;y"}).flatten(), numbers));

  CHECK(column_a(data::to_csv({{"a", tensor({950.0, 1.125})}})) == std::vector{950.0F, 1.125F});

  CHECK(data::to_csv({{"=h", Strings{"=1+1", " @x", "-a", "+b"}}}) ==
        "\"'=h\"\n\"'=1+1\"\n\"' @x\"\n\"'-a\"\n\"'+b\"\n");
  CHECK_THROWS_WITH(data::to_csv({{"a", labels}, {"b", ones({3})}}), Mentions("has 3 rows"));
}

TEST_CASE("the apostrophe that guards a formula comes off again, and no other does") {
  const Strings text{"+ve", "-ve", "=1+1", "@home", "'+ve", "''=x", "'-5", "-5", "'tis", "'", ""};
  const data::Table table = table_of(data::to_csv({{"+a", text}, {"b", text}}));
  CHECK(table.text("+a") == text);
  CHECK(table_of(data::to_csv({{"a", text}})).text("a") == text);
  CHECK(table_of("sign\n'+'\n'+ve\n").text("sign") == Strings{"'+'", "'+ve"});
  CHECK(table_of("\"a\"\n'tis\n'90s\n'007\n").text("a") == Strings{"'tis", "'90s", "'007"});
}

TEST_CASE("with no header, an empty first row is not taken for spacing") {
  const Scratch scratch;
  const std::string path = scratch.write("gaps.csv", ",\n1,2\n3.5,9\n");
  CHECK_THROWS_WITH(data::load_csv(path, {.no_header = true}),
                    Mentions("line 1", "skip_empty_rows"));
  CHECK_NOTHROW(data::load_csv(path, {.no_header = true, .skip_empty_rows = true}));
}

#ifndef _WIN32
TEST_CASE("a table's save that fails midway leaves the old file whole") {
  const Tensor x = ones({1000});
  check_with_full_disk([&](const std::string& path) { data::save_csv(path, {{"x", x}}); });
}
#endif

#ifdef WICK_CAN_LIMIT_MEMORY
TEST_CASE("a table too large for the memory is an error with its path", "[limits memory]") {
  check_with_little_memory("a\n", [](const std::string& path) { data::load_csv(path); });
}
#endif
