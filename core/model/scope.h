// A scope is a path of segments with `/` between them. The root's is empty.
#ifndef STEPSCOPE_CORE_MODEL_SCOPE_H_
#define STEPSCOPE_CORE_MODEL_SCOPE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/op.h"
#include "core/model/op_call.h"

namespace stepscope {

// How replies and requests spell the root.
inline constexpr std::string_view kRootScope = "(root)";
// Walks over a scope's ancestors stop here, so that they take linear time.
inline constexpr size_t kMaxScopeDepth = 32;

// "a/b" of "a/b/c", and the root of "a".
std::string_view ParentScope(std::string_view scope);
std::string_view FirstSegments(std::string_view scope, size_t count);
// `scope` and its ancestors but the root, outermost first.
std::vector<std::string_view> ScopesDownTo(std::string_view scope);

// "h/*/mlp" of "h/3/mlp", and "encoder/layer_*" of "encoder/layer_3".
std::string FoldLayers(std::string_view scope);

struct ScopeAndPass {
  std::string scope;
  Pass pass = Pass::kOther;
};

// What the name of an op of TensorFlow, JAX or ONNX tells. A gradient gets the
// scope of its forward op.
ScopeAndPass LocateByName(std::string_view name, std::string_view type,
                          OpKind kind);

// "forward" and so on.
std::string_view PassName(Pass pass);

// Picks a scope and all below it. In a segment `*` stands for any text, and a
// segment `**` stands for any number of segments.
class ScopePattern {
 public:
  // The empty text picks all.
  static absl::StatusOr<ScopePattern> Parse(std::string_view text);

  bool picks_all() const { return segments_.empty() && !only_root_; }
  // If it picks `scope`, the fewest of its segments that it takes to match.
  std::optional<size_t> Match(std::string_view scope) const;

 private:
  std::vector<std::string> segments_;
  bool only_root_ = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_MODEL_SCOPE_H_
