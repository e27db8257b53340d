#include "client/graph/record.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "client/graph/growth.h"
#include "core/base/status_macros.h"
#include "tensord/strided_view_ops.h"

namespace tensord::graph {
namespace {

thread_local int transform_depth = 0;

std::string OperandsText(std::span<const Tensor* const> operands) {
  constexpr size_t kMostShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(operands.size(), kMostShown); ++i) {
    const char* separator = i + 1 == operands.size() ? " and " : ", ";
    absl::StrAppend(&text, i == 0 ? " of " : separator, operands[i]->shape().ToString());
  }
  if (operands.size() > kMostShown) {
    absl::StrAppend(&text, " and ", operands.size() - kMostShown, " more");
  }
  return text;
}

// They are never freed, so sharing them counts no references.
std::shared_ptr<const Shape> ScalarShape(ElementType type) {
  static const auto* const shapes = [] {
    auto* all = new std::array<Shape, 256>();
    for (size_t i = 0; i < all->size(); ++i) (*all)[i] = Shape(static_cast<ElementType>(i), {});
    return all;
  }();
  return {std::shared_ptr<void>(), &(*shapes)[static_cast<uint8_t>(type)]};
}

void Inherit(const Tensor& input, bool differentiable, Node& node) {
  if (!node.location && DeviceOf(input) != nullptr) node.location = LocationOf(input);
  const Node* source = NodeOf(input);
  if (source == nullptr) return;
  node.abstract |= source->abstract;
  if (!differentiable || !source->on_tape()) return;
  if (node.tape == nullptr || source->tape->start < node.tape->start) node.tape = source->tape;
}

}  // namespace

Check::Check(const char* name, std::initializer_list<const Tensor*> operands) : name_(name) {
  for (const Tensor* operand : operands) Add(operand);
}

Check::Check(const char* name, std::span<const Tensor> operands) : name_(name) {
  for (const Tensor& operand : operands) Add(&operand);
}

Check::Check(const char* name, std::span<const Operand> operands) : name_(name) {
  for (const Operand& operand : operands) Add(operand);
}

void Check::Add(const Tensor* operand) {
  if (operand == nullptr || !ok()) return;
  if (!IsUsable(*operand)) {
    failure_ = HoldsNothing(*operand) ? Failure(absl::InvalidArgumentError(
                                            absl::StrCat(name_, ": ", ErrorOf(*operand).message())))
                                      : *operand;
    return;
  }
  operands_.push_back(operand);
  const client::RemoteDevice* device = DeviceOf(*operand);
  if (device == nullptr) return;
  if (placed_ == nullptr) placed_ = operand;
  if (device == DeviceOf(*placed_)) return;
  const bool same_client = LocationOf(*placed_).cluster == LocationOf(*operand).cluster;
  Fail(absl::StrFormat("one is on %s and one on %s%s; move one with to(tensor, device)",
                       placed_->device(), operand->device(),
                       same_client ? "" : " of another client"));
}

const Tensor& Check::Fail(const std::string& cause, StatusCode code) {
  if (!ok()) return failure_;
  return failure_ = Failure(ToAbsl(Status(code, name_ + OperandsText(operands_) + ": " + cause)));
}

int64_t Check::Axis(int64_t axis, int64_t rank) { return Take(NormalizedAxis(axis, rank)); }

Dims Check::SortedAxes(const Axes& axes, int64_t rank) {
  if (!axes.listed) {
    Dims all(rank);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  Dims sorted = Take(NormalizedAxes(*axes.listed, rank));
  std::ranges::sort(sorted);
  return sorted;
}

Location Check::Find(const Placement& where, const Location& near) {
  if (!ok() || (!where.client && where.device.empty())) return {};
  const absl::StatusOr<Client> client = where.client ? *where.client
                                        : near       ? ClientAt(near)
                                                     : DefaultClient();
  return Take(FromAbsl(client.ok() ? FindDevice(*client, where.device) : client.status()));
}

std::string Text(const Dims& dims) { return "[" + absl::StrJoin(dims, ",") + "]"; }

std::string Text(ElementType type) { return std::string(Name(type)); }

std::shared_ptr<const Shape> MakeShape(ElementType type, Dims dims) {
  return dims.empty() ? ScalarShape(type) : std::make_shared<const Shape>(type, std::move(dims));
}

std::shared_ptr<const Shape> ShapeLike(const Tensor& x, ElementType type) {
  const Shape& shape = x.shape();
  if (shape.is_array() && shape.element_type() == type && shape.layout().is_row_major()) {
    return ShapeOf(x);
  }
  return MakeShape(type, shape.dims());
}

Tensor Record(Recipe&& recipe) {
  for (const Tensor& input : recipe.inputs) {
    if (!IsUsable(input)) return Check(recipe.primitive.name, {&input}).failure();
  }
  if (recipe.shape.use_count() <= 1) {  // Else it is that of another tensor.
    const Status valid = recipe.shape->Validate();
    if (!valid.ok()) return Check(recipe.primitive.name, recipe.inputs).Fail(valid.message());
  }
  auto node =
      std::make_shared<Node>(recipe.primitive, std::move(recipe.shape), std::move(recipe.inputs));
  node->params = std::move(recipe.params);
  node->location = std::move(recipe.location);
  node->weak = recipe.weak;
  node->abstract = &recipe.primitive == &kPlaceholder;
  if (recipe.payload.index() != 0) node->payload = std::move(recipe.payload);
  const bool differentiable =
      recipe.primitive.backward != nullptr && (IsFloat(node->type()) || IsComplex(node->type()));
  for (const Tensor& input : node->inputs) Inherit(input, differentiable, *node);
  if (node->tape == nullptr) node->tape = std::move(recipe.tape);
  if (!HoldsNothing(recipe.buffer)) {
    node->buffer = std::move(recipe.buffer);
    node->stored = true;
  }
  return WithinBounds(Access::MakeTensor(std::move(node)));
}

Tensor RecordNumber(const Primitive& primitive, const hlo::Scalar& value, bool weak) {
  auto node = std::make_shared<Node>(primitive, ScalarShape(value.type()));
  node->weak = weak;
  node->payload.emplace<hlo::Scalar>(value);
  return Access::MakeTensor(std::move(node));
}

Tensor Constant(double value, const Tensor& like) {
  return RecordNumber(kConstant, hlo::Scalar::FromReal(like.element_type(), value), IsWeak(like));
}

const Primitive kIdentity{"copy", Cost::kFree, [](const Lowering& l) { return l.inputs[0]; },
                          [](const Backward& pass, size_t /*input*/) { return pass.gradient; }};

Recipe IdentityOf(const Tensor& x, const Primitive& primitive) {
  return {.primitive = primitive,
          .shape = ShapeLike(x, x.element_type()),
          .inputs = {x},
          .weak = IsWeak(x)};
}

TransformScope::TransformScope() { ++transform_depth; }
TransformScope::~TransformScope() { --transform_depth; }
bool TransformScope::Active() { return transform_depth > 0; }

}  // namespace tensord::graph
