#ifndef STEPSCOPE_CORE_TEXT_GZIP_H_
#define STEPSCOPE_CORE_TEXT_GZIP_H_

#include <optional>
#include <string>
#include <string_view>

namespace stepscope {

// At the quickest level.
std::string Gzip(std::string_view bytes);

// Of one member. Nothing if it is damaged.
std::optional<std::string> Gunzip(std::string_view compressed);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TEXT_GZIP_H_
