#include "hlo/import/stablehlo/bytecode.h"

#include <algorithm>
#include <array>

#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

enum SectionId : uint8_t {
  kStringSection = 0,
  kDialectSection = 1,
  kTableDataSection = 2,
  kTableSizeSection = 3,
  kOperationSection = 4,
  kResourceSection = 5,
  kDialectVersionSection = 7,
  kPropertySection = 8,
  kSectionCount = 9,
  kAlignedSection = 0x80,
};

// Which parts an operation has.
enum OperationPart : uint8_t {
  kHasExtras = 0x01,
  kHasResults = 0x02,
  kHasOperands = 0x04,
  kHasSuccessors = 0x08,
  kHasRegions = 0x10,
  kHasUseOrders = 0x20,
  kHasProperties = 0x40,
};

// Operands name values by slot. A region reserves its slots after those of the regions around it.
struct Slots {
  const Slots* outer = nullptr;
  uint64_t first = 0;
  uint64_t count = 0;
  std::vector<ValueId> defined;
};

class BytecodeParser {
 public:
  explicit BytecodeParser(Reading& reading) : reading_(reading) {}

  Bytecode Parse(std::string_view bytes) && {
    const auto sections = SplitSections({bytes, reading_});
    if (!sections[kResourceSection].empty()) reading_.Refuse("a constant kept as an MLIR resource");
    ParseStrings({sections[kStringSection], reading_});
    ParseDialects({sections[kDialectSection], reading_});
    ParseTables({sections[kTableSizeSection], reading_}, {sections[kTableDataSection], reading_});
    ParseProperties({sections[kPropertySection], reading_});
    Cursor in(sections[kOperationSection], reading_);
    const auto [operations, has_arguments] = in.WithFlag();
    reading_.Require(operations == 1 && !has_arguments, "expected one module");
    Slots slots;
    result_.top = ParseOperation(in, slots, 0);
    return std::move(result_);
  }

 private:
  std::array<std::string_view, kSectionCount> SplitSections(Cursor in) {
    std::array<std::string_view, kSectionCount> sections;
    while (in.more()) {
      const uint8_t id = in.Byte();
      if ((id & kAlignedSection) != 0) reading_.Refuse("an aligned section of MLIR bytecode");
      if (reading_.Require(id < kSectionCount, "a section is unknown")) sections[id] = in.Blob();
    }
    return sections;
  }

  Cursor NestedSection(Cursor& in, SectionId id) {
    reading_.Require(in.Byte() == id, "a section is out of place");
    return {in.Blob(), reading_};
  }

  template <typename T>
  T At(const std::vector<T>& table, uint64_t index) {
    return reading_.Require(index < table.size(), "an index is out of range") ? table[index] : T();
  }

  // The sizes come first, backwards, and count a final NUL.
  void ParseStrings(Cursor in) {
    std::vector<uint64_t> sizes(in.Count());
    for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) *size = in.Unsigned();
    for (const uint64_t size : sizes) result_.strings.push_back(in.Bytes(size).substr(0, size - 1));
  }

  void ParseDialects(Cursor in) {
    for (uint64_t left = in.Count(); left > 0; --left) {
      const auto [name, has_version] = in.WithFlag();
      dialects_.push_back(At(result_.strings, name));
      if (has_version) NestedSection(in, kDialectVersionSection);
    }
    in.Unsigned();  // How many names follow.
    while (in.more()) {
      const std::string_view dialect = At(dialects_, in.Unsigned());
      for (uint64_t left = in.Count(); left > 0; --left) {
        operation_names_.push_back({dialect, At(result_.strings, in.WithFlag().value)});
      }
    }
  }

  void ParseTables(Cursor sizes, Cursor data) {
    const uint64_t attribute_count = sizes.Count();
    sizes.Count();  // The rest are types.
    while (sizes.more()) {
      const std::string_view dialect = At(dialects_, sizes.Unsigned());
      for (uint64_t left = sizes.Count(); left > 0; --left) {
        const auto [size, is_binary] = sizes.WithFlag();
        auto& table =
            result_.attributes.size() < attribute_count ? result_.attributes : result_.types;
        table.push_back({is_binary ? dialect : "", data.Bytes(size)});
      }
    }
  }

  void ParseProperties(Cursor in) {
    if (!in.more()) return;
    for (uint64_t left = in.Count(); left > 0; --left) properties_.push_back(in.Blob());
  }

  Operation ParseOperation(Cursor& in, Slots& slots, int64_t depth) {
    if (const int64_t limit = reading_.limits().max_instructions; ++operation_count_ > limit) {
      reading_.Update(LimitError("the number of operations", "max-instructions", limit));
    }
    Operation op{.name = At(operation_names_, in.Unsigned())};
    const uint8_t parts = in.Byte();
    op.location = AttributeId{in.Unsigned()};
    if (parts & kHasExtras) op.extras = AttributeId{in.Unsigned()};
    if (parts & kHasProperties) op.properties = At(properties_, in.Unsigned());
    op.result_types.resize(parts & kHasResults ? in.Count() : 0);
    for (TypeId& type : op.result_types) type = TypeId{in.Unsigned()};
    op.operands.resize(parts & kHasOperands ? in.Count() : 0);
    for (ValueId& operand : op.operands) operand = ValueIn(in.Unsigned(), slots);
    if (parts & kHasSuccessors) reading_.Refuse("a branch between blocks");
    if (parts & kHasUseOrders) SkipUseOrders(in, op.result_types.size());
    op.first_result = Define(op.result_types.size(), slots);
    if (parts & kHasRegions) op.regions = ParseRegions(in, slots, depth + 1);
    return op;
  }

  std::vector<Region> ParseRegions(Cursor& in, const Slots& slots, int64_t depth) {
    // The module's own region does not count.
    reading_.RequireDepth(depth - 1, "regions");
    const auto [count, isolated] = in.WithFlag();
    std::optional<Cursor> section;
    if (isolated) section = NestedSection(in, kOperationSection);
    Cursor& source = isolated ? *section : in;
    std::vector<Region> regions;
    for (uint64_t left = source.AsCount(count); left > 0 && reading_.ok(); --left) {
      regions.push_back(ParseRegion(source, isolated ? nullptr : &slots, depth));
    }
    return regions;
  }

  Region ParseRegion(Cursor& in, const Slots* outer, int64_t depth) {
    Region region;
    const uint64_t blocks = in.Unsigned();
    if (blocks > 1) reading_.Refuse("a region of several blocks");
    if (blocks != 1) return region;
    Slots slots{outer, outer != nullptr ? outer->first + outer->count : 0, in.Count()};
    const auto [operation_count, has_arguments] = in.WithFlag();
    if (has_arguments) region.argument_types = ParseArguments(in);
    region.first_argument = Define(region.argument_types.size(), slots);
    for (uint64_t left = in.AsCount(operation_count); left > 0 && reading_.ok(); --left) {
      region.operations.push_back(ParseOperation(in, slots, depth));
    }
    if (outer != nullptr) FindCaptures(region, reading_);
    return region;
  }

  std::vector<TypeId> ParseArguments(Cursor& in) {
    std::vector<TypeId> types(in.Count());
    for (TypeId& type : types) {
      const auto [index, has_location] = in.WithFlag();
      type = TypeId{index};
      if (has_location) in.Unsigned();
    }
    if (in.Byte() != 0) SkipUseOrders(in, types.size());
    return types;
  }

  static void SkipUseOrders(Cursor& in, size_t value_count) {
    const bool several = value_count > 1;
    for (uint64_t orders = several ? in.Count() : 1; orders > 0; --orders) {
      if (several) in.Unsigned();  // Which value.
      for (uint64_t uses = in.AsCount(in.WithFlag().value); uses > 0; --uses) in.Unsigned();
    }
  }

  // Gives the first of them.
  ValueId Define(size_t count, Slots& slots) {
    reading_.Require(slots.defined.size() + count <= slots.count, "a region has too many values");
    const ValueId first = next_value_;
    for (size_t i = 0; i < count; ++i) slots.defined.push_back(next_value_++);
    return first;
  }

  ValueId ValueIn(uint64_t slot, const Slots& innermost) {
    const Slots* slots = &innermost;
    while (slot < slots->first) slots = slots->outer;  // The outermost starts at zero.
    const uint64_t index = slot - slots->first;
    return reading_.Require(index < slots->defined.size(), "a value is used before it is defined")
               ? slots->defined[index]
               : 0;
  }

  Reading& reading_;
  Bytecode result_;
  std::vector<std::string_view> dialects_;
  std::vector<OperationName> operation_names_;
  std::vector<std::string_view> properties_;
  int64_t operation_count_ = 0;
  ValueId next_value_ = 0;
};

}  // namespace

void FindCaptures(Region& region, Reading& reading) {
  const auto add_outer = [&](const std::vector<ValueId>& values) {
    std::ranges::copy_if(values, std::back_inserter(region.captures),
                         [&](ValueId value) { return value < region.first_argument; });
  };
  for (const Operation& op : region.operations) {
    add_outer(op.operands);
    for (const Region& inner : op.regions) add_outer(inner.captures);
  }
  std::ranges::sort(region.captures);
  region.captures.erase(std::ranges::unique(region.captures).begin(), region.captures.end());
  reading.Spend(std::ssize(region.captures));
}

Bytecode ParseBytecode(std::string_view sections, Reading& reading) {
  return BytecodeParser(reading).Parse(sections);
}

}  // namespace tensord::hlo::stablehlo
