// The ops that move elements without computing.
#include <algorithm>
#include <vector>

#include "core/base/status_macros.h"
#include "hlo/interpreter/kernels.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {
namespace {

void ReadView(const Array& from, const StridedView& view, const Array& to) {
  GatherElements(view, ByteWidth(from.type()), from.data(), 0, to.size(), to.data());
}

void WriteView(const Array& from, const Array& to, const StridedView& view) {
  int64_t next = 0;
  for (const int64_t offset : Offsets(view)) to.Set(offset, from[next++]);
}

// Where the result's elements lie in the operand.
StridedView SourceView(const Instruction& op, const StridedView& operand) {
  StridedView view{op.dims(), operand.strides};
  if (op.opcode == Opcode::kTranspose) view.strides = Pick(operand.strides, op.dimensions());
  if (op.opcode == Opcode::kBroadcast) view.strides.assign(op.rank(), 0);
  for (size_t axis = 0; axis < operand.dims.size(); ++axis) {
    const int64_t stride = operand.strides[axis];
    if (op.opcode == Opcode::kBroadcast && operand.dims[axis] != 1) {
      view.strides[op.dimensions()[axis]] = stride;
    } else if (op.opcode == Opcode::kReverse && std::ranges::count(op.dimensions(), axis) > 0) {
      view.offset += (operand.dims[axis] - 1) * stride;
      view.strides[axis] = -stride;
    } else if (op.opcode == Opcode::kSlice) {
      view.offset += op.get<SliceBounds>().starts[axis] * stride;
      view.strides[axis] *= op.get<SliceBounds>().strides[axis];
    } else if (op.opcode == Opcode::kWindows) {
      view.strides[axis] *= op.get<Window>().dims[axis].stride;
      view.strides.push_back(stride * op.get<Window>().dims[axis].window_dilation);
    }
  }
  return view;
}

// The last operands say where a box of `sizes` starts. It is moved until it lies inside.
StridedView DynamicView(const Step& step, const Dims& sizes) {
  StridedView view = step.in[0].view();
  const size_t first_index = step.in.size() - sizes.size();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t start = IndexValue(step.in[first_index + axis][0]);
    view.offset +=
        std::clamp<int64_t>(start, 0, view.dims[axis] - sizes[axis]) * view.strides[axis];
  }
  view.dims = sizes;
  return view;
}

// The bits that a bitcast-convert sees in each byte of memory.
int BitsPerByte(ElementType type) {
  return type == ElementType::kPred ? 8 : std::min(BitWidth(type), 8);
}

}  // namespace

absl::Status Reindex(const Step& step) {
  ReadView(step.in[0], SourceView(step.op, step.in[0].view()), step.out[0]);
  return absl::OkStatus();
}

absl::Status Reshape(const Step& step) {
  step.out[0].CopyFrom(step.in[0]);
  return absl::OkStatus();
}

absl::Status Bitcast(const Step& step) {
  TD_ASSIGN_OR_RETURN(Literal memory,
                      step.in[0].literal().WithLayout(step.op.operand(0)->shape.layout()));
  const StridedView view = StridedView::Of(step.op.shape);
  GatherElements(view, ByteWidth(step.op.type()), memory.bytes().data(), 0, step.out[0].size(),
                 step.out[0].data());
  return absl::OkStatus();
}

// Both arrays are one stream of bits, lowest first.
absl::Status BitcastConvert(const Step& step) {
  const Array& from = step.in[0];
  const int from_bits = BitsPerByte(from.type());
  const int to_bits = BitsPerByte(step.out[0].type());
  const int piece_bits = std::min(from_bits, to_bits);
  const int64_t total_bits = from.size() * ByteWidth(from.type()) * from_bits;
  for (int64_t bit = 0; bit < total_bits; bit += piece_bits) {
    std::byte piece = from.data()[bit / from_bits];
    if (from.type() == ElementType::kPred) piece = static_cast<std::byte>(piece != std::byte{0});
    piece = (piece >> bit % from_bits) & static_cast<std::byte>((1 << piece_bits) - 1);
    step.out[0].data()[bit / to_bits] |= piece << bit % to_bits;
  }
  return absl::OkStatus();
}

absl::Status Iota(const Step& step) {
  const Array& out = step.out[0];
  const int64_t stride = out.view().strides[step.op.number()];
  const int64_t size = out.dims()[step.op.number()];
  for (int64_t i = 0; i < out.size(); ++i)
    out.Set(i, Scalar::FromBits(ElementType::kS64, i / stride % size));
  return absl::OkStatus();
}

absl::Status Pad(const Step& step) {
  const auto& padding = step.op.get<Padding>();
  const Array& out = step.out[0];
  const Dims strides = out.view().strides;
  ReadView(step.in[1], {{out.size()}, {0}}, out);
  ForEachIndex(step.in[0].dims(), [&](const Dims& index, int64_t source) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const int64_t target = padding.low[axis] + index[axis] * (padding.interior[axis] + 1);
      if (target < 0 || target >= out.dims()[axis]) return;
      offset += target * strides[axis];
    }
    out.Set(offset, step.in[0][source]);
  });
  return absl::OkStatus();
}

absl::Status Concatenate(const Step& step) {
  const int64_t axis = step.op.number();
  StridedView view = step.out[0].view();
  for (const Array& part : step.in) {
    view.dims = part.dims();
    WriteView(part, step.out[0], view);
    view.offset += view.dims[axis] * view.strides[axis];
  }
  return absl::OkStatus();
}

absl::Status DynamicSlice(const Step& step) {
  ReadView(step.in[0], DynamicView(step, step.op.dims()), step.out[0]);
  return absl::OkStatus();
}

absl::Status DynamicUpdateSlice(const Step& step) {
  step.out[0].CopyFrom(step.in[0]);
  WriteView(step.in[1], step.out[0], DynamicView(step, step.in[1].dims()));
  return absl::OkStatus();
}

}  // namespace tensord::hlo::interpreter
