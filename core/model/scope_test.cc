#include "core/model/scope.h"

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

TEST(ScopeTest, FoldsTheNumbersOfRepeatedLayers) {
  EXPECT_EQ(FoldLayers("transformer/h/11/ln_1"), "transformer/h/*/ln_1");
  EXPECT_EQ(FoldLayers("Bert_0/Layer_3/Linear_17"), "Bert_*/Layer_*/Linear_*");
  EXPECT_EQ(FoldLayers("/encoder/layer.3/fc2"), "/encoder/layer.*/fc2");
  EXPECT_EQ(FoldLayers("layer4/1/downsample/0"), "layer4/*/downsample/*");
  EXPECT_EQ(FoldLayers(""), "");
}

TEST(ScopeTest, CutsAtSlashesButNotALeadingOne) {
  EXPECT_EQ(FirstSegments("/a/b/c", 2), "/a/b");
  EXPECT_EQ(FirstSegments("a/b", 5), "a/b");
  EXPECT_EQ(ParentScope("/MatMul"), "");
  EXPECT_THAT(ScopesDownTo("/a/b"), testing::ElementsAre("/a", "/a/b"));
}

TEST(ScopeTest, AGradientHasTheScopeOfItsForwardOp) {
  using Case =
      std::tuple<std::string_view, std::string_view, std::string_view, Pass>;
  for (const auto& [name, type, scope, pass] : {
           Case("l1/dense/MatMul", "MatMul", "l1/dense", Pass::kForward),
           Case("train/gradients_1/l1/dense/MatMul_grad/MatMul_1", "MatMul",
                "l1/dense", Pass::kBackward),
           Case("Call/gradient_tape/model/dense/ReluGrad", "ReluGrad",
                "Call/model/dense", Pass::kBackward),
           Case("gradient_tape/net/dense/MatMul/MatMul_1", "MatMul",
                "net/dense", Pass::kBackward),
           Case("gradient_tape/net/conv2d/Conv2DBackpropInput",
                "Conv2DBackpropInput", "net/conv2d", Pass::kBackward),
           Case("Adam/update_w/ApplyAdam", "ApplyAdam", "Adam/update_w",
                Pass::kOptimizer),
           Case("Call/adam/Sqrt", "Sqrt", "Call/adam", Pass::kOptimizer),
           Case("jit(f)/jvp(Net)/Dense_0/dot_general", "dot_general",
                "jit(f)/Net/Dense_0", Pass::kForward),
           Case("jit(f)/transpose(jvp(Net))/Dense_0/dot_general", "dot_general",
                "jit(f)/Net/Dense_0", Pass::kBackward),
           Case("jit(f)/transpose(jvp(jit(relu)))/select_n", "select_n",
                "jit(f)/jit(relu)", Pass::kBackward),
           Case("jit(f)/jvp()/mul", "mul", "jit(f)", Pass::kForward),
           Case("jit(f)/sub", "sub", "jit(f)", Pass::kOther),
           Case("aten::mm", "aten::mm", "", Pass::kOther),
       }) {
    const ScopeAndPass located = LocateByName(name, type, OpKind::kCompute);
    EXPECT_EQ(located.scope, scope) << name;
    EXPECT_EQ(located.pass, pass) << name;
  }
}

std::optional<size_t> Match(std::string_view pattern, std::string_view scope) {
  return ScopePattern::Parse(pattern).value().Match(scope);
}

TEST(ScopePatternTest, PicksWholeSegmentsFromTheRoot) {
  EXPECT_EQ(Match("", "a/b"), 0);
  EXPECT_EQ(Match("h/1/", "h/1/mlp"), 2);
  EXPECT_EQ(Match("h/1", "h/11"), std::nullopt);
  EXPECT_EQ(Match("h/1", "t/h/1"), std::nullopt);
  EXPECT_EQ(Match("h/1/mlp", "h/1"), std::nullopt);
  EXPECT_EQ(Match("(root)", ""), 0);
  EXPECT_EQ(Match("(root)", "h"), std::nullopt);
}

TEST(ScopePatternTest, StarsStandForTextAndForSegments) {
  EXPECT_EQ(Match("h/*/mlp", "h/3/mlp/fc"), 3);
  EXPECT_EQ(Match("a*b*a", "aba"), 1);
  EXPECT_EQ(Match("ab*ba", "aba"), std::nullopt);
  EXPECT_EQ(Match("**/mlp", "mlp"), 1);
  EXPECT_EQ(Match("**/m*/fc", "t/mlp/x/mlp/fc/y"), 5);
  EXPECT_EQ(Match("**/mlp", "t/attn"), std::nullopt);
  EXPECT_FALSE(ScopePattern::Parse(std::string(5000, '*')).ok());
}

}  // namespace
}  // namespace stepscope
