// From a table as it is to a network's inputs: gaps, categories, dates and ids.
#include <cmath>

#include "scratch.hpp"
#include "testing.hpp"

namespace {

using Strings = std::vector<std::string>;
using ColumnKind = data::Encoder::Kind;

data::Table table_of(const std::string& text, const data::CsvOptions& options = {}) {
  const Scratch scratch;
  data::CsvOptions with_header = options;
  with_header.header_line = 1;
  return data::load_csv(scratch.write("table.csv", text), with_header);
}

// 60 rows of a column `name`, beside a column "z" of measurements.
data::Table beside_z(const std::string& name, const std::function<std::string(int)>& cell) {
  std::string text = name + ",z\n";
  for (int row = 0; row < 60; ++row) text += cell(row) + "," + std::to_string(row % 7) + ".5\n";
  return table_of(text);
}

}  // namespace

TEST_CASE("an encoder learns from the rows it is given, and fills gaps with their mean") {
  const data::Table table = table_of("a,b\n1,yes\n3,FALSE\nNA,\n1000,True\n");
  const auto encoder = data::Encoder::fit(table.select({0, 1}), {"b", "a"});
  const data::Encoded x = encoder(table);
  CHECK_THAT(x.numbers, AllClose(tensor({{-1.0, 1.0}, {1.0, -1.0}, {0.0, 0.0}, {998.0, 1.0}})));
  CHECK(x.categories.shape() == Dims{4, 0});
  CHECK(x.notes ==
        Strings{"filled 1 gap in \"a\" with the mean.", "filled 1 gap in \"b\" with the mean."});
  CHECK_THROWS_AS(table.select({4}), IndexError);
}

TEST_CASE("gaps in the training rows are marked, and a constant column is held at 0") {
  const auto encoder = data::Encoder::fit(table_of("a,b\n1,0.1\n?,0.1\n,0.1\n3,0.1\n"), {"a", "b"});
  CHECK_THAT(encoder(table_of("b,a\n9,\n0.1,3\n")).numbers,
             AllClose(tensor({{0.0, 0.5, 0.0}, {1.0, -0.5, 0.0}})));
}

TEST_CASE("each category has an index of its own, and one never seen has 0") {
  const auto encoder = data::Encoder::fit(table_of("size,tree\nS,oak\nS,elm\nL,oak\nL,elm\nL,NA\n"),
                                          {"size", "tree"});
  CHECK(encoder.categories() == 6);  // never seen; L, S; NA, elm, oak
  const data::Encoded x = encoder(table_of("Tree,Size\noak,L\nELM,XL\n,\n"));
  CHECK(equal(x.categories, tensor({{1, 5}, {0, 4}, {0, 3}})));
  CHECK_THAT(x.notes.at(0), Mentions("2 rows", "never seen", "XL"));
}

TEST_CASE("a category on one row is named, since it may be a slip") {
  const auto encoder = data::Encoder::fit(table_of("tree\noak\noak\noak.\n"), {"tree"});
  CHECK_THAT(encoder.notes().at(0), Mentions("2 categories", "\"oak.\" has one training row"));
}

TEST_CASE("a date reads the same in every spelling") {
  const auto [cell, hours] =
      GENERATE(table<std::string, double>({{"2024-03-25", 0},
                                           {"2024/3/25", 0},
                                           {"25.03.2024", 0},
                                           {"25.03.24", 0},
                                           {"25/03/2024", 0},
                                           {"3/25/24", 0},
                                           {"03-25-2024", 0},
                                           {"25 Mar 2024", 0},
                                           {"25-MAR-24", 0},
                                           {"March 25, 2024", 0},
                                           {"2024-03-25 06:00", 6},
                                           {"2024-03-25T18:30:00.000Z", 18.5},
                                           {"2024-03-25 12:00:00+01:00", 11},
                                           {"2024-03-25T00:00:00.5-0130", 1.5 + 0.5 / 3600},
                                           {"20240325T063000", 6.5},
                                           {"20240325T063000Z", 6.5},
                                           {"3/25/2024 6:00:00 PM", 18}}));
  CAPTURE(cell);
  const data::Table table = table_of("d;x\n" + cell + ";1\n");
  CHECK(std::abs(table.dates("d")[0] - (19'807 + hours / 24)) < 1e-9);
  CHECK(data::Encoder::fit(table, {"d"}).features().at(0).kind == ColumnKind::date);
}

TEST_CASE("a date that is impossible or ambiguous is reported with its line") {
  const std::string cell = GENERATE("2023-02-29", "2024-03-25 25:00", "1.2.10", "soon");
  CHECK_THROWS_WITH(table_of("d\n2024-01-01\n" + cell).dates("d"),
                    Mentions("line 3", "not a date"));
  CHECK_THROWS_WITH(table_of("d\n25/01/2024\n01/25/2024").dates("d"), Mentions("line 3"));
  CHECK_THROWS_WITH(table_of("d\n01/02/1970").dates("d"), Mentions("line 2", ".day_first"));
  CHECK(table_of("d\n01/02/1970", {.day_first = true}).dates("d")[0] == 31);
  CHECK(table_of("d\n01/02/1970\n01/13/1970").dates("d")[0] == 1);
}

TEST_CASE("ids are left out, unless they are to be kept") {
  using Cell = std::function<std::string(int)>;
  const auto [name, cell] = GENERATE(table<std::string, Cell>({
      {"n", [](int row) { return std::to_string(1001 + row); }},
      {"shuffled", [](int row) { return std::to_string(row * 37 % 60); }},
      {"filtered", [](int row) { return std::to_string(row * 3 / 2); }},
      {"ticket", [](int row) { return std::to_string(1004 + 4 * row); }},
      {"CustomerID", [](int row) { return std::to_string(row * row * 31); }},
      {"countdown", [](int row) { return std::to_string(9000 - 7 * row); }},
      {"two blocks", [](int row) { return std::to_string(row < 30 ? row : 5000 + row); }},
      {"pid", [](int row) { return std::to_string(row * row * 31); }},
      {"one twice",
       [](int row) { return std::to_string(1004 + 4 * (row % 30 == 9 ? row - 1 : row)); }},
      {"id_patient", [](int row) { return std::to_string(row * row * 31); }},
      {"ID#", [](int row) { return std::to_string(row * row * 31); }},
      {"id", [](int row) { return std::to_string(row / 3); }},
      {"Subject ID", [](int row) { return "P" + std::to_string(row / 3); }},
      {"patientid", [](int row) { return std::to_string(row * row * 31); }},
      {"index", [](int row) { return std::to_string(row * row * 31); }},
      {"row_index", [](int row) { return std::to_string(row * row * 31); }},
      {"PatientNumber", [](int row) { return std::to_string(row * row * 31); }},
      {"userid", [](int row) { return std::to_string(row % 59 * (row % 59) * 31); }},
      {"videoid", [](int row) { return std::to_string(row * row * 31); }},
      {"IDNumber", [](int row) { return std::to_string(row * row * 31); }},
      {"idPatient", [](int row) { return std::to_string(row * row * 31); }},
      {"id2", [](int row) { return std::to_string(row * row * 31); }},
      {"rowindex", [](int row) { return std::to_string(row * row * 31); }},
      {"case_number", [](int row) { return std::to_string(row / 3 * (row / 3) * 31); }},
      {"patient", [](int row) { return std::to_string(row / 3); }},
      {"pair", [](int row) { return std::to_string(7000 - 4 * ((row + 1) / 2)); }},
      {"code", [](int row) { return "A-" + std::to_string(row); }},
      {"name", [](int row) { return "car " + std::to_string(row % 50); }},
  }));
  CAPTURE(name);
  manual_seed(0);  // training rows are some of the table's, in any order
  const data::Table table =
      beside_z(name, cell).select(randperm(60).narrow(0, 0, 45).to_vector<int64_t>());
  const auto encoder = data::Encoder::fit(table, table.columns());
  CHECK(encoder.features().size() == 1);
  CHECK_THAT(encoder.notes().at(0), Mentions("leaving out", name));
  CHECK(data::Encoder::fit(table, table.columns(), {name}).features().size() == 2);
}

TEST_CASE("a long counter in steps is left out, but the settings of a repeated experiment stay") {
  std::string text = "tens,down,dose,angle,seat\n";
  for (int row = 0; row < 300; ++row) {
    for (const int cell : {10 * row, 600 - 4 * row, 5 + 5 * (row / 6), 5 + 5 * (row % 72)})
      text += std::to_string(cell) + ',';
    text += std::to_string(row % 50) + '\n';
  }
  manual_seed(0);
  const data::Table table =
      table_of(text).select(randperm(300).narrow(0, 0, 240).to_vector<int64_t>());
  const auto encoder = data::Encoder::fit(table, table.columns());
  REQUIRE(encoder.features().size() == 3);
  CHECK(encoder.features()[0].name == "angle");
  CHECK(encoder.features()[1].name == "dose");
  CHECK(encoder.features()[2].name == "seat");
}

TEST_CASE("sorted measurements are not taken for a counter, however dense they are") {
  manual_seed(GENERATE(range(0, 20)));
  const int64_t values = GENERATE(15, 30, 60);
  const auto sorted = randint(0, values, {60}).sort().values.to_vector<int64_t>();
  const data::Table table = beside_z("a", [&](int row) { return std::to_string(sorted[row]); });
  CHECK(data::Encoder::fit(table, table.columns()).features().size() == 2);
}

TEST_CASE("a feature is not mistaken for an id, nor for another kind") {
  using Cell = std::function<std::string(int)>;
  const auto [name, kind, cell] = GENERATE(table<std::string, ColumnKind, Cell>({
      {"area", ColumnKind::number,
       [](int row) { return std::to_string(500 + row * row + row * 3 / 2); }},
      {"year", ColumnKind::number, [](int row) { return std::to_string(1960 + row); }},
      {"dose", ColumnKind::number, [](int row) { return std::to_string(row * 2); }},
      {"paid", ColumnKind::number, [](int row) { return std::to_string(row * row); }},
      {"uric_acid", ColumnKind::number, [](int row) { return std::to_string(row * row); }},
      {"amountpaid", ColumnKind::number, [](int row) { return std::to_string(row * row); }},
      {"thyroid", ColumnKind::number, [](int row) { return std::to_string(row * row); }},
      {"key", ColumnKind::number, [](int row) { return std::to_string(row % 7); }},
      {"weight", ColumnKind::number,
       [](int row) { return row == 9 ? "065" : std::to_string(row * 1.1); }},
      {"uv_index", ColumnKind::number, [](int row) { return std::to_string(row * row % 97); }},
      {"platinum", ColumnKind::number, [](int row) { return std::to_string(row * row); }},
      {"covid", ColumnKind::number, [](int row) { return std::to_string(row * row % 97); }},
      {"NO", ColumnKind::number, [](int row) { return std::to_string(row * row % 97); }},
      {"seconds", ColumnKind::number, [](int row) { return std::to_string(row); }},
      {"mass_index", ColumnKind::number, [](int row) { return std::to_string(row * 1.1); }},
      {"postcode", ColumnKind::category, [](int row) { return row % 2 == 0 ? "02139" : "94305"; }},
      {"shop_id", ColumnKind::number, [](int row) { return std::to_string(row % 5); }},
      {"day", ColumnKind::date, [](int row) { return std::to_string(1960 + row) + "-01-02"; }},
      {"town", ColumnKind::category, [](int row) { return "town " + std::to_string(row % 30); }},
      {"children", ColumnKind::category,
       [](int row) { return row % 4 == 3 ? "3+" : std::to_string(row % 4); }},
  }));
  CAPTURE(name);
  const data::Table table = beside_z(name, cell);
  const auto encoder = data::Encoder::fit(table, table.columns());
  REQUIRE(encoder.features().size() == 2);
  CHECK(encoder.features()[0].kind == kind);
}

TEST_CASE("text with few rows to a value may be ids or categories, and the note says so") {
  const data::Table many = beside_z("a", [](int row) { return "S" + std::to_string(row / 3); });
  CHECK_THAT(data::Encoder::fit(many, {"a"}).notes().at(0), Mentions("If they are ids"));
  const data::Table few = beside_z("a", [](int row) { return "S" + std::to_string(row % 3); });
  CHECK_THAT(data::Encoder::fit(few, {"a"}).notes().at(0), !Mentions("ids"));
}

TEST_CASE("a slip among numbers is reported, and does not turn them into categories") {
  const data::Table table =
      beside_z("a", [](int row) { return row == 7 ? "1O" : std::to_string(row % 3); });
  CHECK_THROWS_WITH(data::Encoder::fit(table, {"a"}), Mentions("line 9", "1O"));
}

TEST_CASE("an encoder that was saved encodes as it did") {
  const data::Table table = table_of("a,b,c,d\n1,no,oak,25/01/2024\n,yes,oak,\n4,no,,03/02/2024\n");
  const auto encoder = data::Encoder::fit(table, table.columns());
  const Scratch scratch;
  save_safetensors(scratch.path("encoder"), encoder.state_dict());
  StateDict state = load_safetensors(scratch.path("encoder"));
  data::Encoder loaded;
  loaded.load_state_dict(state);

  // Alone, the last date is ambiguous. The encoder remembers that the day came first.
  const data::Encoded x = loaded(table.select({1, 2}));
  CHECK(equal(x.numbers, encoder(table).numbers.narrow(0, 1, 2)));
  CHECK(equal(x.categories, tensor({{2}, {1}})));
  state.metadata.erase("feature.3");
  CHECK_THROWS_AS(loaded.check_state_dict(state), ShapeError);
}

TEST_CASE("a row with no target is left out, unless its mark may be a class") {
  const data::Target target = data::read_target(table_of("a,y\n1,2.5\n2,NaN\n3,\n4,7\n"), "y");
  CHECK(target.table.text("a") == Strings{"1", "4"});
  CHECK(target.y.to_vector<double>() == std::vector{2.5, 7.0});
  CHECK(target.notes == Strings{"leaving out 2 rows with no \"y\"."});
  CHECK_THROWS_WITH(data::read_target(table_of("y\nmild\nNone\nsevere\n"), "y"),
                    Mentions("line 3", ".keep_labels"));
}

TEST_CASE("a confusion matrix has a row for each actual class, or lists mistakes if it is wide") {
  const Tensor actual = tensor({0, 0, 0, 1});
  const Tensor predicted = tensor({0, 1, 1, 1});
  Strings classes{"elm", "oak"};
  CHECK(data::confusion_matrix(actual, predicted, classes) ==
        "actual \\ predicted  elm  oak\n"
        "elm                   1    2\n"
        "oak                   0    1\n");
  CHECK_THROWS_AS(data::confusion_matrix(actual, predicted, {"elm"}), ValueError);
  classes.resize(21);
  CHECK(data::confusion_matrix(actual, predicted, classes) == "2 of \"elm\" taken for \"oak\"\n");
}

TEST_CASE("each column gets a line that says how it is read, and the user can say otherwise") {
  const data::Table table =
      beside_z("zip", [](int row) { return row % 2 == 0 ? "02139" : "00501"; });
  const Strings notes = data::Encoder::fit(table, table.columns()).notes();
  REQUIRE(notes.size() == 2);
  CHECK_THAT(notes[0], Mentions("\"z\" as numbers", ".categories"));
  CHECK_THAT(notes[1], Mentions("\"zip\" as 2 categories", "leading 0", ".numbers"));

  const auto features = data::Encoder::fit(table, table.columns(), {}, {"Z"}, {"zip"}).features();
  CHECK(features.at(0).categories.size() == 7);
  CHECK(features.at(1).kind == ColumnKind::number);
}

TEST_CASE("among categories, NA and an empty cell are told apart") {
  const data::Table table =
      beside_z("region", [](int row) { return std::array{"NA", "EU", "AS", ""}[row % 4]; });
  const auto encoder = data::Encoder::fit(table, {"region"});
  CHECK(equal(encoder(table).categories.narrow(0, 0, 4).flatten(), tensor({4, 3, 2, 1})));

  // With no empty cell in training, NA stands for one. The user is told, and can say otherwise.
  const auto without_gaps = data::Encoder::fit(table.select({0, 1, 4, 5}), {"region"});
  CHECK_THAT(without_gaps.notes().at(0), Mentions("NA", ".keep_labels"));
  const data::Table kept = table_of("region,z\nNA,1\n,2\n", {.keep_labels = {"NA"}});
  CHECK(equal(without_gaps(kept).categories.flatten(), tensor({2, 0})));
}

TEST_CASE("a column that varies only by rounding is held at 0, and a tiny one is scaled") {
  const auto encoder =
      data::Encoder::fit(table_of("a,b\n0.3,1e-200\n0.30000000000000004,3e-200\n"), {"a", "b"});
  CHECK_THAT(encoder(table_of("a,b\n0.31,4e-200\n")).numbers, AllClose({{0, 2}}));
  const auto of_15_digits = data::Encoder::fit(table_of("a\n0.3\n0.300000000000001\n"), {"a"});
  CHECK_THAT(of_15_digits(table_of("a\n0.31\n")).numbers, Equals({{0}}));
}

TEST_CASE("a year of two digits that may lie in the future needs its century") {
  const std::string births = "d\n25/03/55\n14/07/68\n30/01/69\n";
  CHECK_THROWS_WITH(table_of(births).dates("d"), Mentions("line 2", ".latest_year"));
  const data::Table table = table_of(births, {.latest_year = 2010});
  CHECK(table.dates("d") == table_of("d\n1955-03-25\n1968-07-14\n1969-01-30\n").dates("d"));

  // A saved encoder remembers it.
  data::Encoder loaded;
  loaded.load_state_dict(data::Encoder::fit(table, {"d"}).state_dict());
  CHECK(equal(loaded(table_of("d\n14/07/20\n")).numbers,
              loaded(table_of("d\n1920-07-14\n")).numbers));
}

TEST_CASE("times keep their order when the clocks go back") {
  const auto days =
      table_of("d\n2024-10-27T02:30:00+02:00\n2024-10-27T02:10:00+01:00\n").dates("d");
  CHECK(std::abs((days[1] - days[0]) * 24 * 60 - 40) < 1e-6);
  CHECK(table_of("d\n\"2014-10-13 10:00:00,250\"\n20141013T1000Z\n").dates("d") ==
        table_of("d\n2014-10-13T10:00:00.25\n2014-10-13 10:00\n").dates("d"));
}
