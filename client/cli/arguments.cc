#include "client/cli/arguments.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <random>

#include "client/cli/transfers.h"
#include "client/host/keys.h"
#include "core/base/status_macros.h"
#include "tensord/host_data.h"

namespace tensord::cli {
namespace {

absl::Status InArgument(size_t index, const Status& error) {
  return {ToAbsl(error).code(), absl::StrCat("argument ", index, ": ", error.message())};
}

// "float64 (f64)": people know a file's type by NumPy's name, and a program's by HLO's.
std::string BothNames(ElementType type) {
  std::string name(Name(type));
  if (BitWidth(type) < 8 || (IsFloat(type) && BitWidth(type) == 8)) return name;
  const char* family = type == ElementType::kBF16 ? "bfloat"
                       : IsFloat(type)            ? "float"
                       : IsComplex(type)          ? "complex"
                       : IsSignedInteger(type)    ? "int"
                                                  : "uint";
  return absl::StrCat(family, BitWidth(type), " (", name, ")");
}

std::string CastAdvice(ElementType given, ElementType expected) {
  std::string advice =
      absl::StrCat("; add --cast to convert ", BothNames(given), " to ", BothNames(expected));
  // People also save the floats that NumPy lacks as integers, and a cast would garble those.
  const bool narrow_float =
      expected == ElementType::kBF16 || (IsFloat(expected) && ByteWidth(expected) == 1);
  if (narrow_float && IsInteger(given) && ByteWidth(given) == ByteWidth(expected)) {
    absl::StrAppend(&advice, ", or, if the integers are its bits, save them with .view('V",
                    ByteWidth(expected), "')");
  }
  return advice;
}

// Floats are uniform in [-1, 1). Integers may be indices or trip counts, so they are small.
absl::StatusOr<Literal> RandomArgument(const Shape& parameter, uint64_t seed) {
  const ElementType type = parameter.element_type();
  TD_ASSIGN_OR_RETURN(Literal values,
                      Literal::Uninitialized(Shape(ElementType::kF32, parameter.dims())));
  const bool whole = !IsFloat(type) && !IsComplex(type);
  const int whole_bits = std::clamp(BitWidth(type) - 1, 1, 3);
  std::mt19937_64 random(seed);
  TD_ASSIGN_OR_RETURN(const std::span<float> elements, MutableValues<float>(values));
  for (float& element : elements) {
    element = whole ? static_cast<float>(random() >> (64 - whole_bits))
                    : static_cast<float>(static_cast<int32_t>(random() >> 40)) * 0x1p-23F - 1;
  }
  return values;
}

// FILE:* stands for each of the file's arrays in the order of their keys, unless that is a key.
absl::StatusOr<std::vector<std::string>> ExpandWildcards(const std::vector<std::string>& inputs,
                                                         FileOpener& opener) {
  std::vector<std::string> expanded;
  for (const std::string& name : inputs) {
    TD_ASSIGN_OR_RETURN(const FileArrays arrays, opener.Open(name));
    std::vector<std::string> keys = arrays.file.keys();
    if (arrays.keys != std::vector<std::string>{"*"} || std::ranges::count(keys, "*") > 0) {
      expanded.push_back(name);
      continue;
    }
    std::ranges::sort(keys);
    for (const std::string& key : keys) expanded.push_back(name.substr(0, name.size() - 1) + key);
  }
  return expanded;
}

}  // namespace

absl::StatusOr<Arguments> Arguments::Open(const ArgumentOptions& options) {
  Arguments arguments;
  arguments.options_ = options;
  FileOpener opener;
  TD_ASSIGN_OR_RETURN(arguments.options_.inputs, ExpandWildcards(options.inputs, opener));
  for (const std::string& name : arguments.options_.inputs) {
    TD_ASSIGN_OR_RETURN(FileArrays arrays, opener.Open(name));
    if (arrays.keys.size() != 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", name, "' holds ", host::ListKeys(arrays.keys), "; --input takes one, as FILE:KEY"));
    }
    // Only the parameter can tell the type of void bytes.
    const Status header = arrays.file.ShapeOf(arrays.keys[0]).status();
    if (header.code() != StatusCode::kFailedPrecondition) TD_RETURN_IF_ERROR(header);
    arguments.files_.push_back(std::move(arrays));
  }
  return arguments;
}

std::vector<Dims> Arguments::Sizes() const {
  std::vector<Dims> sizes;
  for (const auto& [file, keys] : files_) {
    // Void bytes have sizes only when they are given a type of their width.
    Result<Shape> shape = file.ShapeOf(keys[0], ElementType::kBF16);
    if (!shape.ok()) shape = file.ShapeOf(keys[0], ElementType::kF8E4M3FN);
    sizes.push_back(shape.ok() ? shape->dims() : Dims());
  }
  return sizes;
}

absl::Status Arguments::Check(size_t index, const Shape& parameter) const {
  const auto& [file, keys] = files_[index];
  const Shape expected(parameter.element_type(), parameter.dims());
  const Result<Shape> given = file.ShapeOf(keys[0], expected.element_type());
  if (!given.ok()) return InArgument(index, given.status());
  const bool same_dims = given->dims() == expected.dims();
  if (*given == expected || (same_dims && options_.cast)) return {};
  return absl::InvalidArgumentError(
      absl::StrFormat("argument %d, '%s': expected %s, got %s%s", index, options_.inputs[index],
                      expected.ToString(), given->ToString(),
                      same_dims ? CastAdvice(given->element_type(), expected.element_type()) : ""));
}

absl::StatusOr<Literal> Arguments::Load(size_t index, const Shape& parameter) const {
  const ElementType type = parameter.element_type();
  const auto read = [&](const FileArrays& input) { return input.file.Read(input.keys[0], type); };
  TD_ASSIGN_OR_RETURN(Literal literal, index < files_.size() ? ToAbsl(read(files_[index]))
                                                             : RandomArgument(parameter, index));
  TD_ASSIGN_OR_RETURN(literal, Convert(literal, type));
  return ToAbsl(literal.WithLayout(parameter.layout()));  // Once, and not by every execution.
}

absl::StatusOr<std::vector<Tensor>> Arguments::Upload(const Signature& signature,
                                                      const Connection& connection) const {
  const Shape parameters = Shape::Tuple(signature.parameters);
  const std::vector<Shape> leaves = parameters.Leaves();
  if (files_.size() > leaves.size() || (files_.size() < leaves.size() && !options_.random)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("program '%s' takes %s: expected %d --input files, got %d", signature.name,
                        parameters.ToString(), leaves.size(), files_.size()));
  }
  for (size_t i = 0; i < files_.size(); ++i) TD_RETURN_IF_ERROR(Check(i, leaves[i]));

  int64_t total = 0;
  for (const Shape& leaf : leaves) total += leaf.byte_size();
  return UploadAll(leaves.size(), total, [&](size_t i) { return Load(i, leaves[i]); }, connection);
}

}  // namespace tensord::cli
