#include "core/import/xspace/identities.h"

#include <optional>

#include "core/import/op_kind.h"
#include "core/import/tf_labels.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/op_names.h"
#include "core/import/xspace/programs.h"
#include "core/import/xspace/stats.h"
#include "core/model/op.h"

namespace stepscope::xspace {

StringId Identities::String(TextId text) {
  return string_ids_.Get(text, [&] { return strings_.Intern(texts_[text]); });
}

std::optional<Identity> Identities::OfOp(TextId text) {
  return ops_.Get(text, [&]() -> std::optional<Identity> {
    const std::optional<OpName> op = ParseOpName(texts_[text]);
    if (!op) return std::nullopt;
    const bool is_copy = !tf::CopyType(op->type).empty();
    return Identity{strings_.Intern(op->name), strings_.Intern(op->type),
                    is_copy ? OpKind::kCopy : KindOfOpType(op->type)};
  });
}

Identity Identities::OfOp(TextId name, TextId type) {
  return {String(name), String(type), KindOfOpType(texts_[type])};
}

Identity Identities::OfPath(TextId path) {
  return {String(path), path_types_.Get(path, [&] {
            return strings_.Intern(TypeOfPath(texts_[path]));
          })};
}

Identity Identities::OfInstruction(TextId name, TextId opcode) {
  const StringId type = opcode != 0 ? String(opcode) : stems_.Get(name, [&] {
    return strings_.Intern(StemOfInstruction(texts_[name]));
  });
  const bool communicates = opcode == 0 && IsJaxCollective(strings_[type]);
  return {String(name), type,
          communicates ? OpKind::kCommunication : KindOfOpcode(strings_[type])};
}

std::optional<Identity> Identities::OfOrigin(const Instruction* instruction) {
  if (instruction == nullptr || instruction->op_name == 0) return std::nullopt;
  return instruction->op_type == 0
             ? OfPath(instruction->op_name)
             : OfOp(instruction->op_name, instruction->op_type);
}

}  // namespace stepscope::xspace
