#include "hlo/import/exported.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "core/base/status_macros.h"
#include "hlo/import/stablehlo/reader.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo {
namespace {

// The numbers of the fields of the tables Exported and AbstractValue.
enum class FlatField : uint8_t {
  kArguments = 3,
  kPlatforms = 9,
  kArtifact = 13,
  kKeptArguments = 15,
  kDistinctValues = 19,
  kArgumentIndices = 22,

  kSizes = 1,
  kElementType = 2,
};

// Positions count bytes from the file's start. Reading past the end gives zero, and is remembered.
class FlatBuffer {
 public:
  struct Vector {
    int64_t first = 0;
    int64_t count = 0;
  };

  explicit FlatBuffer(std::string_view bytes) : bytes_(bytes) {}

  bool ok() const { return ok_; }

  template <typename T>
  T At(int64_t position) {
    T value = 0;
    if (Holds(position, sizeof(T))) std::memcpy(&value, bytes_.data() + position, sizeof(T));
    return value;
  }

  int64_t Follow(int64_t position) { return position + At<uint32_t>(position); }

  // Zero if the table leaves it out. A table begins with the way back to its list of fields.
  int64_t Find(int64_t table, FlatField field) {
    const int64_t list = table - At<int32_t>(table);
    const int64_t entry = 4 + 2 * static_cast<int64_t>(field);
    const int64_t offset = entry < At<uint16_t>(list) ? At<uint16_t>(list + entry) : 0;
    return offset == 0 ? 0 : table + offset;
  }

  // `reference` is where the vector is referred to, or zero for an empty one.
  Vector VectorAt(int64_t reference, int64_t element_bytes) {
    if (reference == 0) return {};
    const int64_t start = Follow(reference);
    const Vector vector = {start + 4, At<uint32_t>(start)};
    return Holds(vector.first, vector.count * element_bytes) ? vector : Vector();
  }

  std::string_view TextAt(int64_t reference) {
    const auto [first, count] = VectorAt(reference, 1);
    return bytes_.substr(first, count);
  }

 private:
  bool Holds(int64_t position, int64_t size) {
    return ok_ = ok_ && position >= 0 && position + size <= std::ssize(bytes_);
  }

  std::string_view bytes_;
  bool ok_ = true;
};

class ExportedFile {
 public:
  explicit ExportedFile(std::string_view bytes) : in_(bytes), root_(in_.Follow(0)) {}

  bool ok() const { return in_.ok(); }
  std::string_view Artifact() { return in_.TextAt(in_.Find(root_, FlatField::kArtifact)); }

  // That of the device if the export has it, and otherwise one whose custom calls are known.
  int64_t PlatformIndex(std::string_view device) {
    const auto [first, count] = VectorOf(FlatField::kPlatforms, 4);
    for (const std::string_view wanted :
         std::initializer_list<std::string_view>{"tensord", device, "cpu", "cuda", "rocm"}) {
      for (int64_t i = 0; i < count; ++i) {
        if (in_.TextAt(first + 4 * i) == wanted) return i;
      }
    }
    return 0;
  }

  int64_t ArgumentCount() {
    return std::max(VectorOf(FlatField::kArguments, 4).count,
                    VectorOf(FlatField::kArgumentIndices, 4).count);
  }

  std::vector<int64_t> KeptArguments() {
    const auto [first, count] = VectorOf(FlatField::kKeptArguments, 2);
    std::vector<int64_t> kept(count);
    for (int64_t i = 0; i < count; ++i) kept[i] = in_.At<uint16_t>(first + 2 * i);
    return kept;
  }

  absl::StatusOr<Shape> ArgumentShape(int64_t index, const ProgramLimits& limits,
                                      const std::vector<Dims>& given) {
    using enum ElementType;
    // By JAX's number for it. An array of random keys is one of u32 with a further axis.
    constexpr ElementType kTypes[] = {
        kPred,     kS8,         kS16,      kS32,        kS64,  kU8,
        kU16,      kU32,        kU64,      kF16,        kF32,  kF64,
        kC64,      kC128,       kBF16,     kS4,         kU4,   kF8E4M3B11FNUZ,
        kF8E4M3FN, kF8E4M3FNUZ, kF8E5M2,   kF8E5M2FNUZ, kPred, kF8E4M3,
        kF8E3M4,   kF8E8M0FNU,  kF4E2M1FN, kU32,        kU32,  kU32};
    constexpr size_t kFirstKeyType = 27;
    const int64_t value = ArgumentTable(index);
    const int64_t type_field = in_.Find(value, FlatField::kElementType);
    const size_t type = type_field == 0 ? 0 : in_.At<uint8_t>(type_field);
    TD_REQUIRE(type < std::size(kTypes), "argument %d has an element type that is not known",
               index);
    const auto [first, rank] = in_.VectorAt(in_.Find(value, FlatField::kSizes), 4);
    if (rank > limits.max_rank) return LimitError("the rank", "max-rank", limits.max_rank);
    Dims sizes(rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      constexpr size_t kLongestSize = 20;
      const std::string_view text = in_.TextAt(first + 4 * axis).substr(0, kLongestSize);
      if (absl::SimpleAtoi(AbslView(text), &sizes[axis])) continue;
      TD_REQUIRE(index < std::ssize(given) && axis < std::ssize(given[index]),
                 "argument %d has the symbolic size '%s', and its sizes were not given", index,
                 Excerpt(text));
      sizes[axis] = given[index][axis];
    }
    if (type >= kFirstKeyType) sizes.push_back(type == kFirstKeyType ? 2 : 4);
    Shape shape(kTypes[type], std::move(sizes));
    TD_RETURN_IF_ERROR(shape.Validate());
    return shape;
  }

 private:
  FlatBuffer::Vector VectorOf(FlatField field, int64_t element_bytes) {
    return in_.VectorAt(in_.Find(root_, field), element_bytes);
  }

  // Newer files list each distinct value once, and give each argument an index into those.
  int64_t ArgumentTable(int64_t index) {
    const auto [first, count] = VectorOf(FlatField::kArguments, 4);
    if (index < count) return in_.Follow(first + 4 * index);
    const int64_t distinct =
        in_.At<uint32_t>(VectorOf(FlatField::kArgumentIndices, 4).first + 4 * index);
    return in_.Follow(VectorOf(FlatField::kDistinctValues, 4).first + 4 * distinct);
  }

  FlatBuffer in_;
  int64_t root_;
};

// The entry takes its tokens, and then the kept arguments. This adds the others between those.
absl::Status RestoreUnusedArguments(ExportedFile& file, const std::vector<int64_t>& kept,
                                    const ProgramLimits& limits, const ProgramUse& use,
                                    Module& module) {
  Computation& entry = *module.entry;
  const auto arrays =
      std::ranges::find_if_not(entry.parameters, &Shape::is_token, &Instruction::shape);
  const std::vector<Instruction*> used(arrays, entry.parameters.end());
  TD_REQUIRE(used.size() == kept.size() &&
                 std::ranges::all_of(used, &Shape::is_array, &Instruction::shape),
             "the export lists %d arguments as used, but its program takes others", kept.size());
  entry.parameters.erase(arrays, entry.parameters.end());
  for (int64_t i = 0, next = 0, count = file.ArgumentCount(); i < count; ++i) {
    Instruction* parameter = nullptr;
    if (next < std::ssize(kept) && kept[next] == i) {
      parameter = used[next++];
    } else {
      TD_ASSIGN_OR_RETURN(Shape shape, file.ArgumentShape(i, limits, use.argument_sizes));
      parameter = entry.instructions
                      .emplace_back(std::make_unique<Instruction>(
                          Instruction{Opcode::kParameter, std::move(shape)}))
                      .get();
    }
    parameter->attributes = Number{std::ssize(entry.parameters)};
    entry.parameters.push_back(parameter);
  }
  for (Donation& donation : module.donations) donation.parameter = kept[donation.parameter];
  return {};
}

}  // namespace

bool IsExportedFile(std::string_view bytes) {
  return IsMlirBytecode(ExportedFile(bytes).Artifact());
}

absl::StatusOr<Module> ReadExportedFile(std::string_view bytes, const ProgramLimits& limits,
                                        const ProgramUse& use) {
  constexpr char kDamaged[] = "the file of JAX's export is damaged or cut short";
  ExportedFile file(bytes);
  if (file.ArgumentCount() > limits.max_instructions) {
    return LimitError("the number of arguments", "max-instructions", limits.max_instructions);
  }
  const std::vector<int64_t> kept = file.KeptArguments();
  Specialization choice = {.platform_index = file.PlatformIndex(use.platform)};
  TD_REQUIRE(file.ok() && std::ranges::adjacent_find(kept, std::greater_equal()) == kept.end() &&
                 (kept.empty() || kept.back() < file.ArgumentCount()),
             kDamaged);
  for (const int64_t index : kept) {
    if (index < std::ssize(use.argument_sizes))
      choice.argument_sizes.push_back(use.argument_sizes[index]);
  }
  TD_ASSIGN_OR_RETURN(Module module, ReadStableHlo(file.Artifact(), limits, choice));
  TD_RETURN_IF_ERROR(RestoreUnusedArguments(file, kept, limits, use, module));
  TD_REQUIRE(file.ok(), kDamaged);
  return module;
}

}  // namespace tensord::hlo
