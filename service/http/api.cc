#include "service/http/api.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/views/joined_pages.h"
#include "core/views/pprof.h"
#include "google/protobuf/json/json.h"
#include "service/api/methods.h"
#include "service/http/flat_table.h"
#include "service/http/parameters.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::MethodDescriptor;

const google::protobuf::ServiceDescriptor& QueryService() {
  return *google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(
      "stepscope.v1.QueryService");
}

// Removes a parameter that is no field of the request, and gives its value.
std::string Take(std::string_view name, HttpFields& parameters) {
  std::string value;
  std::erase_if(parameters, [&](const auto& parameter) {
    if (parameter.first == name) value = parameter.second;
    return parameter.first == name;
  });
  return value;
}

// From the body of a POST, whatever its Content-Type, and then the parameters.
absl::Status ReadRequest(std::string_view body, const HttpFields& parameters,
                         Message& request) {
  // Windows saves a file with a byte order mark.
  const std::string_view json =
      absl::StripAsciiWhitespace(absl::StripPrefix(body, "\xEF\xBB\xBF"));
  if (const absl::Status status = google::protobuf::json::JsonStringToMessage(
          json.empty() ? "{}" : json, &request);
      !status.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the body is no valid ", request.GetDescriptor()->name(),
                     ": ", status.message()));
  }
  return SetParameters(parameters, absl::Now(), request);
}

absl::StatusOr<HttpResponse> AsJson(const Message& reply) {
  HttpResponse response{.content_type = kJsonType};
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      reply, &response.body, {.preserve_proto_field_names = true}));
  response.body += '\n';
  return response;
}

const FieldDescriptor* FieldOf(const Message& message, std::string_view name) {
  return message.GetDescriptor()->FindFieldByName(name);
}

std::string NextPageToken(const Message& reply) {
  const FieldDescriptor* field = FieldOf(reply, "next_page_token");
  return field == nullptr ? "" : reply.GetReflection()->GetString(reply, field);
}

// Rows have no place for notes, and nothing may be left out silently.
void AddNoteCodes(const Message& reply, HttpResponse& response) {
  const FieldDescriptor* field = FieldOf(reply, "notes");
  if (field == nullptr) return;
  absl::btree_set<std::string> codes;
  for (const v1::Note& note :
       reply.GetReflection()->GetRepeatedFieldRef<v1::Note>(reply, field))
    codes.emplace(v1::NoteCode_Name(note.code()));
  if (!codes.empty())
    response.headers.emplace_back("Stepscope-Notes",
                                  absl::StrJoin(codes, ", "));
}

// A spreadsheet or a panel cannot turn pages, so unless the request has a page
// size the table gets them all.
absl::StatusOr<HttpResponse> AsTable(
    FlatTable table, size_t max_bytes, const Message& first_request,
    absl::FunctionRef<Method::Reply(const Message&)> ask) {
  const std::unique_ptr<Message> copy(first_request.New());
  Message& request = *copy;
  request.CopyFrom(first_request);
  const google::protobuf::Reflection& fields = *request.GetReflection();
  const FieldDescriptor* page_size = FieldOf(request, "page_size");
  const bool joins_pages = page_size != nullptr &&
                           fields.GetUInt32(request, page_size) == 0 &&
                           table.is_paged();
  if (joins_pages) fields.SetUInt32(&request, page_size, INT32_MAX);
  while (true) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Message> reply, ask(request));
    table.Add(*reply);
    std::string token = NextPageToken(*reply);
    if (token.empty() || !joins_pages) {
      HttpResponse response{.body = std::move(table).Finish()};
      if (!token.empty())
        response.headers.emplace_back("Stepscope-Next-Page-Token", token);
      AddNoteCodes(*reply, response);
      return response;
    }
    if (table.bytes() > max_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the table passes the limit of ", max_bytes,
                       " bytes (its share of --memory-limit); select less, or "
                       "give a page_size"));
    }
    fields.SetString(&request, FieldOf(request, "page_token"),
                     std::move(token));
  }
}

std::pair<std::string, std::string> SaveAs(std::string_view file_name) {
  return {"Content-Disposition",
          absl::StrCat("attachment; filename=\"", file_name, "\"")};
}

}  // namespace

const MethodDescriptor* FindQuery(std::string_view name) {
  return QueryService().FindMethodByName(name);
}

absl::Status UnknownQuery(std::string_view name) {
  std::vector<std::string_view> known(QueryService().method_count());
  for (size_t i = 0; i < known.size(); ++i)
    known[i] = QueryService().method(static_cast<int>(i))->name();
  return absl::NotFoundError(absl::StrCat("there is no query \"", name,
                                          "\"; there are ",
                                          absl::StrJoin(known, ", ")));
}

absl::StatusOr<HttpResponse> AnswerQuery(Dispatcher& dispatcher, Call& call,
                                         const MethodDescriptor& query,
                                         const HttpRequest& request,
                                         std::string_view body,
                                         size_t max_table_bytes) {
  HttpFields parameters = request.parameters;
  const std::string format = Take("format", parameters);
  const std::string table_name = Take("table", parameters);
  const Method& method = *FindMethod(*query.input_type());
  const std::unique_ptr<Message> message(method.request_prototype->New());
  RETURN_IF_ERROR(ReadRequest(body, parameters, *message));
  const auto ask = [&](const Message& page) {
    return dispatcher.Answer(call, method, page);
  };

  if (format.empty() || format == "json") {
    if (!table_name.empty())
      return absl::InvalidArgumentError(
          "table needs format=rows or format=csv");
    ASSIGN_OR_RETURN(const std::unique_ptr<Message> reply, ask(*message));
    return AsJson(*reply);
  }
  const bool is_csv = format == "csv";
  if (!is_csv && format != "rows") {
    return absl::InvalidArgumentError(absl::StrCat(
        "format: expected one of json, rows, csv, not \"", format, "\""));
  }
  ASSIGN_OR_RETURN(const FlatTable table,
                   FlatTable::Create(*query.output_type(), table_name,
                                     is_csv ? FlatTable::Format::kCsv
                                            : FlatTable::Format::kRows));
  ASSIGN_OR_RETURN(HttpResponse response, ReadPagesOfOneTable([&] {
                     return AsTable(table, max_table_bytes, *message, ask);
                   }));
  response.content_type = is_csv ? "text/csv; charset=utf-8" : kJsonType;
  if (is_csv)
    response.headers.push_back(SaveAs(absl::StrCat(query.name(), ".csv")));
  return response;
}

absl::StatusOr<HttpResponse> AnswerPprof(Dispatcher& dispatcher, Call& call,
                                         const HttpRequest& request,
                                         std::string_view body) {
  v1::GetOpTableRequest table;
  RETURN_IF_ERROR(ReadRequest(body, request.parameters, table));
  const Method& method = *FindMethod(*v1::GetOpTableRequest::descriptor());
  ASSIGN_OR_RETURN(
      std::string profile,
      Pprof(table,
            [&](const v1::GetOpTableRequest& page)
                -> absl::StatusOr<v1::GetOpTableResponse> {
              ASSIGN_OR_RETURN(const std::unique_ptr<Message> reply,
                               dispatcher.Answer(call, method, page));
              return std::move(
                  google::protobuf::DownCastMessage<v1::GetOpTableResponse>(
                      *reply));
            }));
  return HttpResponse{.content_type = "application/octet-stream",
                      .body = std::move(profile),
                      .headers = {SaveAs("stepscope.pb.gz")},
                      .is_packed = true};
}

}  // namespace stepscope
