// safetensors: named tensors in a file that holds data and no code.
//
//   header length (8 bytes) | header, in JSON | the elements of all the tensors
//
//   {"0.bias": {"dtype": "F32", "shape": [10], "data_offsets": [0, 40]},
//    "__metadata__": {"any": "text"}}
//
// The offsets must cover the data exactly, with no hole or overlap. Once that is checked, no header
// can make the tensors larger than the file, or twice as large if U16 or U32 is widened.
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <wick/tensor_files.hpp>

#include "bytes.hpp"
#include "text.hpp"

namespace wick {
namespace {

using namespace data;
using nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int kMaxListLength = 64;
constexpr std::string_view kMetadata = "__metadata__";

// In the order of DType. The format has no complex128.
constexpr std::string_view kCodes[kDTypeCount] = {"BOOL", "U8",   "I8",  "I16", "I32", "I64",
                                                  "F16",  "BF16", "F32", "F64", "C64", ""};

struct Entry {
  std::string name;
  Packed packed;
  uint64_t begin;
  uint64_t end;
};

// Handles each entry as the JSON parser finishes it, instead of building the whole document. That
// keeps the file's order, detects repeated keys, and rejects a hostile header before it fills the
// memory.
class Header {
 public:
  Header(const std::string& path, const std::string& text) : path_(path) {
    try {
      const json emptied = json::parse(text, [this](int depth, Event event, const json& value) {
        return keep(depth, event, value);
      });
    } catch (const json::parse_error& error) {
      refuse(path_, "the header is not valid JSON, at its byte {}.", error.byte);
    } catch (const json::out_of_range&) {
      refuse(path_, "the header holds a number that is out of range.");
    }
  }

  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata;

 private:
  using Event = json::parse_event_t;

  // The parser's callback, which returns whether to keep the value. Depth 1 has the tensors' names,
  // depth 2 their fields, and depth 3 the numbers in a field's list.
  bool keep(int depth, Event event, const json& value) {
    list_length_ = depth < 3 ? 0 : list_length_ + 1;
    if (depth > 3 || list_length_ > kMaxListLength) {
      refuse(path_, "the entry {} is nested too deeply or has too long a list.", quote(name_));
    }
    if (event == Event::key && depth <= 2) {
      const auto& key = value.get_ref<const std::string&>();
      if (!(depth == 1 ? names_ : fields_).insert(key).second) {
        refuse(path_, "the header gives {} twice.", quote(key));
      }
      if (depth == 1) name_ = key;
    }
    if (depth != 1 || event == Event::key || event == Event::object_start) return true;

    if (event == Event::object_end) {
      name_ == kMetadata ? add_metadata(value) : add_tensor(value);
    } else if (name_ != kMetadata || !value.is_null()) {
      refuse(path_, "the entry {} is not a JSON object.", quote(name_));
    }
    fields_.clear();
    return false;
  }

  void add_metadata(const json& fields) {
    for (const auto& [key, value] : fields.items()) {
      if (!value.is_string()) refuse(path_, "the metadata {} is not a string.", quote(key));
      metadata[key] = value.get<std::string>();
    }
  }

  void add_tensor(const json& fields) {
    const std::string what = "the tensor " + quote(name_);
    const auto sizes = [&](const char* key) {
      const auto list = fields.find(key);
      if (list == fields.end() || !list->is_array() ||
          !std::all_of(list->begin(), list->end(), std::mem_fn(&json::is_number_unsigned))) {
        refuse(path_, "{} needs a list of whole numbers, none negative, as its {}.", what, key);
      }
      return list->get<std::vector<uint64_t>>();
    };

    const auto dtype = fields.find("dtype");
    if (dtype == fields.end() || !dtype->is_string()) refuse(path_, "{} has no dtype.", what);
    const auto& code = dtype->get_ref<const std::string&>();
    const Packed packed(path_, what, element_for(what, code), sizes("shape"));
    const std::vector<uint64_t> offsets = sizes("data_offsets");
    if (offsets.size() != 2 || offsets[1] < offsets[0] ||
        std::cmp_not_equal(offsets[1] - offsets[0], packed.bytes())) {
      refuse(path_, "{} is {} {}, or {} bytes, but its data_offsets are {}.", what, code,
             packed.shape, packed.bytes(), offsets);
    }
    entries.push_back({name_, packed, offsets[0], offsets[1]});
  }

  Element element_for(const std::string& what, const std::string& code) const {
    if (code == "U16") return {DType::int32, true};
    if (code == "U32") return {DType::int64, true};
    const auto* known = std::ranges::find(kCodes, code);
    if (code.empty() || known == std::end(kCodes)) {
      refuse(path_, "{} has the dtype {}, which Wick lacks. Convert it first.", what, quote(code));
    }
    return static_cast<DType>(known - kCodes);
  }

  const std::string& path_;
  std::string name_;
  std::set<std::string> names_;
  std::set<std::string> fields_;
  int list_length_ = 0;
};

// JSON may have spaces before its first brace, and some writers pad the header there.
bool opens_json_object(const InputFile& file) {
  for (int64_t at = 8; at < file.size() && std::cmp_less(at, kMaxHeaderBytes); at += 4096) {
    const std::string piece = file.read(at, std::min<int64_t>(4096, file.size() - at));
    const size_t first = piece.find_first_not_of(" \t\r\n");
    if (first != piece.npos) return piece[first] == '{';
  }
  return false;
}

void require_exact_cover(const std::string& path, std::vector<Entry> entries, uint64_t bytes) {
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      refuse(path, "the tensor {} {}.", quote(entry.name),
             entry.begin < covered ? "overlaps another" : "starts after a hole in the data");
    }
    covered = entry.end;
  }
  if (covered != bytes) {
    refuse(path, "the file {}: it has {} bytes of data and its header describes {}.",
           covered > bytes ? "is cut off" : "is too long", bytes, covered);
  }
}

}  // namespace

StateDict load_safetensors(const std::string& path, Device device) try {
  const InputFile file(path);
  const uint64_t length = decode_unsigned(file.read(0, 8), std::endian::little);
  if (length > kMaxHeaderBytes && path.ends_with(".index.json")) {
    refuse(path, "this is an index of shards. Open it with load_sharded_safetensors.");
  }
  if (!opens_json_object(file)) file.refuse_as_not("a safetensors file", "it has no JSON header");
  if (length > kMaxHeaderBytes) {
    refuse(path, "the header claims {} bytes; the limit is {}.", length, kMaxHeaderBytes);
  }
  const Header header(path, file.read(8, static_cast<int64_t>(length)));
  require_exact_cover(path, header.entries, file.size() - 8 - length);

  StateDict tensors;
  tensors.metadata = header.metadata;
  for (const auto& [name, packed, begin, end] : header.entries) {
    const auto offset = static_cast<int64_t>(8 + length + begin);
    tensors.set(name, packed.read(file, offset, std::endian::little, device));
  }
  return tensors;
} catch (...) {
  rethrow_for_file(path);
}

void save_safetensors(const std::string& path, const StateDict& tensors) try {
  // With the widest dtypes first, every tensor is aligned for readers that map the file.
  std::vector<StateDict::Entry> by_width;
  for (int64_t width = 16; width > 0; width /= 2) {
    std::ranges::copy_if(tensors, std::back_inserter(by_width),
                         [&](const auto& entry) { return size_of(entry.second.dtype()) == width; });
  }
  std::map<std::string, std::array<int64_t, 2>> offsets;
  int64_t end = 0;
  for (const auto& [name, tensor] : by_width) {
    offsets[name] = {end, end + tensor.numel() * size_of(tensor.dtype())};
    end = offsets[name][1];
  }

  std::vector<std::string> items;
  items.reserve(tensors.metadata.size());
  for (const auto& [key, text] : tensors.metadata)
    items.push_back(to_json(key) + ":" + to_json(text));
  if (!items.empty()) items = {fmt::format(R"("{}":{{{}}})", kMetadata, fmt::join(items, ","))};
  for (const auto& [name, tensor] : tensors) {
    const std::string_view code = kCodes[static_cast<int>(tensor.dtype())];
    if (code.empty()) {
      fail<DTypeError>("{}: {} is {}, which safetensors lacks. Convert it, or use save_npy.", path,
                       quote(name), tensor.dtype());
    }
    if (name == kMetadata) fail<ValueError>("{}: a tensor cannot be named {}.", path, name);
    items.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":{},"data_offsets":{}}})",
                                to_json(name), code, to_string(tensor.shape()), offsets[name]));
  }
  std::string header = fmt::format("{{{}}}", fmt::join(items, ","));
  header.resize((header.size() + 7) / 8 * 8, ' ');
  if (header.size() > kMaxHeaderBytes) {
    refuse(path, "the header needs {} bytes; the limit is {}.", header.size(), kMaxHeaderBytes);
  }

  AtomicFile file(path);
  file.write(encode_little_endian(header.size(), 8));
  file.write(header);
  for (const auto& [name, tensor] : by_width) write_packed(file, tensor);
  file.commit();
} catch (...) {
  rethrow_for_file(path);
}

}  // namespace wick
