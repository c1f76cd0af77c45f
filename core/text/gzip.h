#ifndef STEPSCOPE_CORE_TEXT_GZIP_H_
#define STEPSCOPE_CORE_TEXT_GZIP_H_

#include <string>
#include <string_view>

namespace stepscope {

// At the quickest level.
std::string Gzip(std::string_view bytes);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TEXT_GZIP_H_
