#include "client/graph/program.h"

#include <utility>

#include "core/base/status_macros.h"
#include "hlo/builder/builder.h"
#include "hlo/import/text/printer.h"

namespace tensord::graph {
namespace {

hlo::Scalar PositionScalar(int64_t position) {
  return hlo::Scalar::FromInteger(ElementType::kS64, position);
}

struct Description {
  Ints structure;
  Ints positions;
};

Description Describe(const Subgraph& graph, const Subgraph::Step& step) {
  Description description;
  if (const auto describe = step.node->primitive->describe) {
    describe(*step.node, graph.steps[step.inputs[0]].value.shape(), description.structure,
             description.positions);
  }
  return description;
}

class KeyWriter {
 public:
  // Seven bits to a byte, since most numbers are small.
  void Add(uint64_t number) {
    for (; number >= 0x80; number >>= 7U) key_.push_back(static_cast<char>(number | 0x80U));
    key_.push_back(static_cast<char>(number));
  }

  template <typename List>
  void AddList(const List& list) {
    Add(list.size());
    for (const auto number : list) Add(number);
  }

  std::string Finish() && { return std::move(key_); }

 private:
  std::string key_;
};

void AddNode(const Subgraph& graph, const Subgraph::Step& step, KeyWriter& key, Numbers& numbers) {
  const Node& node = *step.node;
  // Primitives lie close together, so this is a short number. It is never the 0 of a leaf.
  key.Add(reinterpret_cast<uintptr_t>(node.primitive) ^ reinterpret_cast<uintptr_t>(&kHostArray));
  key.AddList(node.params);
  key.AddList(step.inputs);
  if (node.primitive == &kScalar) {
    numbers[node.type()].push_back(std::get<hlo::Scalar>(node.payload));
  } else if (node.primitive == &kConstant) {
    key.Add(std::get<hlo::Scalar>(node.payload).bits());
    key.Add(std::get<hlo::Scalar>(node.payload).imag_bits());
  } else if (node.primitive->describe != nullptr) {
    const Description description = Describe(graph, step);
    key.AddList(description.structure);
    for (const int64_t position : description.positions) {
      numbers[ElementType::kS64].push_back(PositionScalar(position));
    }
  }
}

class ProgramWriter {
 public:
  ProgramWriter(const Subgraph& graph, const ProgramPlan& plan)
      : graph_(graph), plan_(plan), values_(graph.steps.size()) {}

  absl::StatusOr<std::string> Write() && {
    AddParameters();
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values_[i] == nullptr) values_[i] = Lower(graph_.steps[i]);
      // After an error the builder gives scalars, which a primitive would index as arrays.
      TD_RETURN_IF_ERROR(b_.status());
    }
    std::vector<hlo::Op> results;
    for (const int32_t step : plan_.results) results.push_back(RowMajor(values_[step]));
    module_.entry = b_.Finish(b_.Tuple(std::move(results)));
    TD_RETURN_IF_ERROR(b_.status());
    for (const int64_t parameter : plan_.donated_parameters) {
      module_.donations.push_back({parameter, std::nullopt});
    }
    return hlo::ToText(module_);
  }

 private:
  struct NumberVector {
    hlo::Op parameter = nullptr;
    int64_t used = 0;
  };

  void AddParameters() {
    for (size_t i = 0; i < plan_.parameters.size(); ++i) {
      const hlo::Op parameter = b_.Parameter(plan_.parameter_shapes[i]);
      if (plan_.parameters[i] >= 0) values_[plan_.parameters[i]] = parameter;
    }
    if (plan_.numbers == nullptr) return;
    for (const auto& [type, scalars] : *plan_.numbers) {
      numbers_[type].parameter = b_.Parameter(Shape(type, {std::ssize(scalars)}));
    }
  }

  hlo::Op RowMajor(hlo::Op value) {
    return value->shape.layout().is_row_major() ? value : b_.Make(hlo::Opcode::kCopy, {value});
  }

  hlo::Op Constant(const hlo::Scalar& scalar) {
    Result<Literal> literal = Literal::Uninitialized(Shape(scalar.type(), {}));
    b_.Update(ToAbsl(literal.status()));
    if (!literal.ok()) return b_.Splat(scalar.type(), 0);
    scalar.Store(literal->mutable_bytes().data());
    return b_.Constant(*std::move(literal));
  }

  hlo::Op Number(const hlo::Scalar& scalar) {
    if (plan_.numbers == nullptr) return Constant(scalar);
    NumberVector& vector = numbers_[scalar.type()];
    const int64_t index = vector.used++;
    return b_.Reshape(b_.SliceInDim(vector.parameter, 0, index, index + 1), {});
  }

  hlo::Op Lower(const Subgraph::Step& step) {
    const Node& node = *step.node;
    b_.set_origin({.op_name = node.primitive->name});
    if (node.primitive == &kScalar) return Number(std::get<hlo::Scalar>(node.payload));
    if (node.primitive == &kConstant) return Constant(std::get<hlo::Scalar>(node.payload));
    std::vector<hlo::Op> positions;
    for (const int64_t position : Describe(graph_, step).positions) {
      positions.push_back(Number(PositionScalar(position)));
    }
    if (node.shape->element_count() == 0) return b_.Splat(node.type(), 0, node.dims());
    std::vector<hlo::Op> inputs;
    for (const int32_t input : step.inputs) inputs.push_back(values_[input]);
    const Shape& first = inputs.empty() ? *node.shape : graph_.steps[step.inputs[0]].value.shape();
    return b_.Reshape(node.primitive->lower({b_, node, inputs, positions, first.layout()}),
                      node.dims());
  }

  const Subgraph& graph_;
  const ProgramPlan& plan_;
  hlo::Module module_{.name = "tensor_operations"};
  hlo::Builder b_{module_, "main"};
  std::vector<hlo::Op> values_;
  std::map<ElementType, NumberVector> numbers_;
};

}  // namespace

std::string KeyOf(const Subgraph& graph, std::span<const int32_t> results, Numbers& numbers) {
  KeyWriter key;
  key.AddList(results);
  for (const Subgraph::Step& step : graph.steps) {
    const Shape& shape = step.value.shape();
    key.Add(static_cast<uint64_t>(shape.element_type()));
    key.AddList(shape.dims());
    if (step.node != nullptr) {
      AddNode(graph, step, key, numbers);
    } else {
      key.Add(0);
      key.AddList(shape.layout().minor_to_major);
    }
  }
  return std::move(key).Finish();
}

absl::StatusOr<std::string> ProgramText(const Subgraph& graph, const ProgramPlan& plan) {
  return ProgramWriter(graph, plan).Write();
}

}  // namespace tensord::graph
