// An op as a catalog stores it, and what makes two ops the same.
#ifndef STEPSCOPE_CORE_RECORD_OP_CODEC_H_
#define STEPSCOPE_CORE_RECORD_OP_CODEC_H_

#include <cstdint>

#include "core/base/bytes.h"
#include "core/model/op.h"

namespace stepscope {

void WriteOp(const Op& op, ByteWriter& writer);
Op ReadOp(ByteReader& reader);

// Of all but its inputs.
uint64_t IdentityHash(const Op& op);

// The kOtherOps that `op` adds to once its run has too many.
Op OtherOp(const Op& op);
bool IsOtherOp(const Op& op);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_OP_CODEC_H_
