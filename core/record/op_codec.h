// An op as a catalog stores it.
#ifndef STEPSCOPE_CORE_RECORD_OP_CODEC_H_
#define STEPSCOPE_CORE_RECORD_OP_CODEC_H_

#include "core/base/bytes.h"
#include "core/model/op.h"

namespace stepscope {

void WriteOp(const Op& op, ByteWriter& writer);
Op ReadOp(ByteReader& reader);

// The kOtherOps that `op` adds to once its run has too many.
Op OtherOp(const Op& op);
bool IsOtherOp(const Op& op);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_OP_CODEC_H_
