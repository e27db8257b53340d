#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "hlo/import/text/values.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo {
namespace {

ElementType ToElementType(Scanner& in, std::string_view name) {
  if (const std::optional<ElementType> type = ParseElementType(name)) return *type;
  constexpr std::string_view kOnlyInXla[] = {"s1", "u1", "f6e2m3fn", "f6e3m2fn", "opaque"};
  if (std::ranges::count(kOnlyInXla, name) > 0) {
    in.Fail(name.data(), absl::UnimplementedError(absl::StrCat("the element type ", AbslView(name),
                                                               " is not supported")));
  }
  in.Rewind(name.data());
  in.FailExpecting("a shape, such as f32[2,3]");
  return ElementType::kPred;
}

Dims ReadSizes(Scanner& in, const ProgramLimits& limits) {
  Dims dims;
  in.Expect('[');
  for (bool first = true; in.More(']', first);) {
    if (in.Peek() == '<' || in.Peek() == '?') {
      in.Fail(in.position(),
              absl::UnimplementedError("dynamic shapes are not supported: export the "
                                       "program with a fixed size for each dimension"));
    }
    if (std::ssize(dims) >= limits.max_rank) {
      in.Fail(in.position(), LimitError("the rank", "max-rank", limits.max_rank));
    }
    dims.push_back(in.Integer());
  }
  return dims;
}

// A brace after a shape may also open a computation's body.
Layout ReadLayoutIfAny(Scanner& in, int64_t rank) {
  const Scanner::Position start = in.position();
  if (!in.Consume('{') || !(in.AtDigit() || in.Peek() == ':' || in.Peek() == '}')) {
    in.Rewind(start);
    return Layout::RowMajor(rank);
  }
  Layout layout;
  layout.minor_to_major.reserve(rank);
  for (bool first = true; in.Peek() != ':' && in.More('}', first);) {
    layout.minor_to_major.push_back(in.Integer());
  }
  if (in.Consume(':')) {  // Tiles, element sizes and memory spaces change no value.
    while (in.ok() && !in.Consume('}')) in.RawValue();
  }
  return layout;
}

Shape ReadNestedShape(Scanner& in, const ProgramLimits& limits, int64_t depth) {
  const Scanner::Position start = in.position();
  if (in.Consume('(')) {
    if (depth >= limits.max_nesting) {
      in.Fail(start, LimitError("the depth of a tuple", "max-nesting", limits.max_nesting));
    }
    std::vector<Shape> elements;
    for (bool first = true; in.More(')', first);) {
      elements.push_back(ReadNestedShape(in, limits, depth + 1));
    }
    return Shape::Tuple(std::move(elements));
  }
  const std::string_view type_name = in.Word();
  if (type_name == "token") {
    in.Expect('[');
    in.Expect(']');
    return Shape::Token();
  }
  const ElementType type = ToElementType(in, type_name);
  Dims dims = ReadSizes(in, limits);
  Layout layout = ReadLayoutIfAny(in, std::ssize(dims));
  Shape shape(type, std::move(dims), std::move(layout));
  if (const Status status = shape.Validate(); !status.ok())
    in.Fail(start, Excerpt(status.message()));
  return in.ok() ? std::move(shape) : Shape();
}

}  // namespace

bool AtShape(Scanner& in) {
  if (in.Peek() == '(') return true;
  const Scanner::Position start = in.position();
  const bool found = !in.Word().empty() && in.Peek() == '[';
  in.Rewind(start);
  return found;
}

Shape ReadShape(Scanner& in, const ProgramLimits& limits) { return ReadNestedShape(in, limits, 0); }

}  // namespace tensord::hlo
