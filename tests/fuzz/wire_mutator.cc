// Mutates one field deep inside a protobuf message and mends the lengths around
// it. Most mutations of plain bytes would fail at the outermost length.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace stepscope::fuzz {
namespace {

constexpr uint64_t kVarint = 0;
constexpr uint64_t kFixed64 = 1;
constexpr uint64_t kBytes = 2;
constexpr uint64_t kFixed32 = 5;

struct Field {
  uint64_t tag = 0;
  uint64_t number = 0;     // Of a varint.
  std::string_view value;  // Of any other type.
  std::string_view whole;
};

std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// Empty unless `bytes` looks like a message.
std::vector<Field> FieldsOf(std::string_view bytes) {
  std::vector<Field> fields;
  while (!bytes.empty()) {
    const std::string_view start = bytes;
    Field& field = fields.emplace_back();
    field.tag = TakeVarint(bytes).value_or(0);
    const uint64_t type = field.tag & 7;
    std::optional<uint64_t> number;
    if (type == kVarint || type == kBytes) number = TakeVarint(bytes);
    if (type == kFixed64) number = 8;
    if (type == kFixed32) number = 4;
    if (field.tag < 8 || !number) return {};
    if (type == kVarint) {
      field.number = *number;
    } else {
      if (*number > bytes.size()) return {};
      field.value = bytes.substr(0, *number);
      bytes.remove_prefix(*number);
    }
    field.whole = start.substr(0, start.size() - bytes.size());
  }
  return fields;
}

std::string MutateBytes(std::string_view bytes) {
  std::string room(bytes);
  room.resize(bytes.size() + 48);
  room.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(room.data()),
                               bytes.size(), room.size()));
  return room;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string Message(std::string_view bytes) {
    const std::vector<Field> fields = FieldsOf(bytes);
    if (fields.empty() || OneIn(20)) return MutateBytes(bytes);
    // Half of the time by size, or large lists would be neglected.
    const char* spot = bytes.data() + random_() % bytes.size();
    const Field* field = &fields[random_() % fields.size()];
    if (OneIn(2)) {
      for (const Field& other : fields) {
        if (other.whole.data() <= spot) field = &other;
      }
    }
    std::string result(bytes);
    return result.replace(field->whole.data() - bytes.data(),
                          field->whole.size(),
                          Replace(*field, fields[random_() % fields.size()]));
  }

 private:
  bool OneIn(uint64_t count) { return random_() % count == 0; }

  std::string Replace(const Field& field, const Field& sibling) {
    if (OneIn(25)) return "";
    const std::string kept(OneIn(12) ? sibling.whole : "");
    if (OneIn(30)) {
      return std::string(field.whole) + Varint((1 + random_() % 20) << 3) +
             Varint(Number(0));
    }
    const uint64_t type = field.tag & 7;
    const std::string head =
        kept + Varint(OneIn(40) ? (1 + random_() % 20) << 3 | type : field.tag);
    if (type == kVarint) return head + Varint(Number(field.number));
    std::string value = Message(field.value);
    if (type == kBytes) return head + Varint(value.size()) + value;
    value.resize(field.value.size());
    return head + value;
  }

  uint64_t Number(uint64_t old) {
    const uint64_t nudge = random_() % 5 - 2;
    const std::array choices = {old + nudge,
                                old ^ uint64_t{1} << random_() % 64,
                                (uint64_t{1} << random_() % 64) + nudge,
                                (uint64_t{1} << 63) + nudge,
                                random_() >> random_() % 64,
                                random_() % 32,
                                nudge};
    return choices[random_() % choices.size()];
  }

  std::mt19937_64 random_;
};

}  // namespace
}  // namespace stepscope::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  char* bytes = reinterpret_cast<char*>(data);
  const std::string mutant =
      stepscope::fuzz::Mutator(seed).Message({bytes, size});
  if (mutant.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  return mutant.copy(bytes, max_size);
}
