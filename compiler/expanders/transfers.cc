#include "compiler/expanders/transfers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "compiler/pass.h"
#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Computation;
using hlo::Op;
using hlo::Opcode;

Shape OrderShape() { return {ElementType::kU32, {}}; }

// A value of any shape, from its arrays.
Op Assemble(Builder& b, const Shape& shape, absl::FunctionRef<Op(const Shape&)> make_array) {
  if (shape.is_array()) return make_array(Shape(shape.element_type(), shape.dims()));
  if (shape.is_token()) return b.Make(Opcode::kAfterAll, {});
  std::vector<Op> elements;
  for (const Shape& element : shape.elements())
    elements.push_back(Assemble(b, element, make_array));
  return b.Tuple(elements);
}

Op ZerosOf(Builder& b, const Shape& shape) {
  return Assemble(
      b, shape, [&](const Shape& array) { return b.Splat(array.element_type(), 0, array.dims()); });
}

// A computation that transfers comes to take the order as its last parameter, and to give
// (its old result, the order).
class TransferOrderer {
 public:
  TransferOrderer(hlo::Module& module, Signature& signature)
      : module_(module), signature_(signature) {}

  absl::Status Run() {
    for (Computation* computation : module_.CalleesFirst()) {
      const auto transfers = [&](const auto& op) { return Transfers(op.get()); };
      if (std::ranges::any_of(computation->instructions, transfers)) {
        TD_RETURN_IF_ERROR(Thread(*computation));
      }
    }
    return absl::OkStatus();
  }

 private:
  bool Transfers(Op op) const {
    return std::holds_alternative<hlo::ChannelSpec>(op->attributes) ||
           std::ranges::any_of(op->called, [&](auto* callee) { return ordered_.contains(callee); });
  }

  absl::Status Thread(Computation& computation) {
    const bool is_entry = &computation == module_.entry;
    Op order = nullptr;
    const auto rewrite = [&](Builder& b, Op op) -> Op {
      if (!Transfers(op)) return nullptr;
      if (order == nullptr) order = is_entry ? ZerosOf(b, OrderShape()) : b.Parameter(OrderShape());
      // The copy keeps the layouts, which matter at the entry's root and before a bitcast.
      return b.MakeWithShape(Opcode::kCopy, op->shape, {Replace(b, op, order)});
    };
    TD_RETURN_IF_ERROR(Rewrite(module_, computation, rewrite).status());
    Builder b(module_, computation);
    const Shape pair = Shape::Tuple({computation.root->shape, OrderShape()});
    b.Finish(b.MakeWithShape(Opcode::kTuple, pair, {computation.root, order}));
    ordered_.insert(&computation);
    return b.status();
  }

  // A send takes effect at its start and a recv at its end, so that a send between the two halves
  // of a recv reaches the client first. Here and below, `order` is replaced by the next.
  Op Replace(Builder& b, Op op, Op& order) {
    switch (op->opcode) {
      case Opcode::kSend:
        Send(b, op->get<hlo::ChannelSpec>().id, op->operand(0), order);
        return b.Tuple({op->operand(0), ZerosOf(b, OrderShape()), op->operand(1)});
      case Opcode::kSendDone:
      case Opcode::kRecv:
        return ZerosOf(b, op->shape);
      case Opcode::kRecvDone:
        return Assemble(b, op->shape, [&](const Shape& array) {
          return Receive(b, {op->get<hlo::ChannelSpec>().id, false, array}, order);
        });
      case Opcode::kCall:
      case Opcode::kFusion:
        return Invoke(b, op->called[0], op->operands, order);
      case Opcode::kConditional:
        return Branch(b, op, order);
      case Opcode::kWhile:
        return Repeat(b, op, order);
      default:
        b.Update(hlo::Located(*op, absl::UnimplementedError(
                                       "a send or recv inside its computation is not supported")));
        return op;
    }
  }

  hlo::Number IndexOf(const Channel& channel) {
    const auto [found, is_new] = indices_.try_emplace(
        std::tuple(channel.id, channel.to_client, channel.shape.ToString()), indices_.size());
    if (is_new) signature_.channels.push_back(channel);
    return {found->second};
  }

  void Send(Builder& b, int64_t id, Op value, Op& order) {
    for (int64_t i = 0; i < std::ssize(value->shape.elements()); ++i) {
      Send(b, id, b.Element(value, i), order);
    }
    if (!value->shape.is_array()) return;
    order = b.MakeWithShape(Opcode::kTransfer, OrderShape(), {order, value},
                            IndexOf({id, true, Shape(value->type(), value->dims())}));
  }

  Op Receive(Builder& b, const Channel& channel, Op& order) {
    const Op pair = b.MakeWithShape(Opcode::kTransfer, Shape::Tuple({OrderShape(), channel.shape}),
                                    {order}, IndexOf(channel));
    order = b.Element(pair, 0);
    return b.Element(pair, 1);
  }

  static Op Split(Builder& b, Op pair, Op& order) {
    order = b.Element(pair, 1);
    return b.Element(pair, 0);
  }

  Op Invoke(Builder& b, Computation* callee, std::vector<Op> arguments, Op& order) const {
    if (!ordered_.contains(callee)) return b.Make(Opcode::kCall, arguments, {}, {callee});
    arguments.push_back(order);
    return Split(b, b.Make(Opcode::kCall, arguments, {}, {callee}), order);
  }

  // A computation that takes a tuple that starts with (value, order).
  Computation* OverState(Builder& outer, const Computation& like, Op state,
                         absl::FunctionRef<Op(Builder&, Op value, Op& order)> build) {
    Builder b(module_, like.name);
    Op order = nullptr;
    const Op value = Split(b, b.Parameter(state->shape), order);
    Computation* computation = b.Finish(build(b, value, order));
    outer.Update(b.status());
    return computation;
  }

  Op Branch(Builder& outer, Op conditional, Op& outer_order) {
    std::vector<Op> operands = {conditional->operand(0)};
    std::vector<Computation*> branches;
    for (Computation* branch : conditional->called) {
      operands.push_back(outer.Tuple({conditional->operands[operands.size()], outer_order}));
      branches.push_back(
          OverState(outer, *branch, operands.back(), [&](Builder& b, Op x, Op& order) {
            const Op result = Invoke(b, branch, {x}, order);
            return b.Tuple({result, order});
          }));
    }
    return Split(outer, outer.Make(Opcode::kConditional, operands, {}, branches), outer_order);
  }

  // A condition cannot pass the order on. So one that transfers runs before the loop and at the end
  // of its body, and the state carries its verdict.
  Op Repeat(Builder& outer, Op loop, Op& outer_order) {
    Computation* condition = loop->called[0];
    const bool carries_verdict = ordered_.contains(condition);
    const auto pack = [&](Builder& b, Op x, Op& order) {
      if (!carries_verdict) return b.Tuple({x, order});
      const Op verdict = Invoke(b, condition, {x}, order);
      return b.Tuple({x, order, verdict});
    };
    const Op state = pack(outer, loop->operand(0), outer_order);
    Computation* test = OverState(outer, *condition, state, [&](Builder& b, Op x, Op& order) {
      return carries_verdict ? b.Element(b.computation().parameters[0], 2)
                             : Invoke(b, condition, {x}, order);
    });
    Computation* body = OverState(outer, *loop->called[1], state, [&](Builder& b, Op x, Op& order) {
      return pack(b, Invoke(b, loop->called[1], {x}, order), order);
    });
    return Split(outer, outer.Make(Opcode::kWhile, {state}, {}, {test, body}), outer_order);
  }

  hlo::Module& module_;
  Signature& signature_;
  absl::flat_hash_set<const Computation*> ordered_;
  absl::flat_hash_map<std::tuple<int64_t, bool, std::string>, int64_t> indices_;
};

}  // namespace

absl::Status OrderTransfers(hlo::Module& module, Signature& signature) {
  return TransferOrderer(module, signature).Run();
}

}  // namespace tensord::compiler
