#include "store/s3/answers.h"

#include <ctime>
#include <pugixml.hpp>
#include <sstream>

#include "store/attempts.h"

namespace dsec::store {
namespace {

struct Remedy {
  std::string_view code;
  int os_error;
  std::string_view advice;
};

constexpr Remedy kRemedies[] = {
    {"NoSuchBucket", EINVAL, "create the bucket, or correct its name"},
    {"InvalidAccessKeyId", EACCES, "check AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL"},
    {"SignatureDoesNotMatch", EACCES, "check AWS_SECRET_ACCESS_KEY"},
    {"ExpiredToken", EACCES, "renew AWS_SESSION_TOKEN and its keys, and start dsec again"},
    {"InvalidToken", EACCES, "check AWS_SESSION_TOKEN"},
    {"RequestTimeTooSkewed", EACCES, "set this machine's clock"},
    {"AuthorizationHeaderMalformed", EINVAL, "set AWS_REGION to the bucket's region"},
    {"PermanentRedirect", EINVAL, "set AWS_REGION to the bucket's region"},
    {"NotImplemented", ENOTSUP, "the server lacks something; \"dsec store check\" says what"},
    {"QuotaExceeded", ENOSPC, "free some space, or raise the quota"},
    {"XMinioStorageFull", ENOSPC, "free some space"},
    {"RequestTimeout", EAGAIN, ""},
};

Remedy remedy_for(int status, std::string_view code, const StoreAddress& address) {
  for (const Remedy& remedy : kRemedies) {
    if (remedy.code == code) {
      return remedy;
    }
  }
  if ((status == 401 || status == 403) && address.access_key.empty()) {
    return {code, EACCES,
            "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"};
  }
  if (status == 401 || status == 403) {
    return {code, EACCES,
            "the credentials must allow listing the bucket, and getting, putting and deleting its "
            "objects"};
  }
  if (status == 507) {
    return {code, ENOSPC, "free some space"};
  }
  // An error can also come in the body of a 200.
  if (status >= 500 || status == 408 || status == 409 || status == 429 || status / 100 == 2) {
    return {code, EAGAIN, ""};
  }
  return {code, EINVAL, code.empty() ? "check that AWS_ENDPOINT_URL names an S3 server" : ""};
}

// Empty unless the document is whole, and its root has this name.
pugi::xml_node load_root(pugi::xml_document& document, std::string_view xml, const char* name) {
  if (!document.load_buffer(xml.data(), xml.size(), pugi::parse_default, pugi::encoding_utf8)) {
    return {};
  }
  return document.child(name);
}

std::string error_field(const Answer& answer, const char* name) {
  pugi::xml_document document;
  return load_root(document, answer.body, "Error").child_value(name);
}

// Some servers repeat parts of the request in their errors.
std::string without_secrets(std::string text, const StoreAddress& address) {
  for (const std::string& secret : {address.secret_key, address.session_token}) {
    if (!secret.empty() && text.find(secret) != std::string::npos) {
      return "(withheld)";
    }
  }
  return text;
}

std::optional<int64_t> parse_time(const std::string& text, const char* format) {
  std::tm time{};
  if (strptime(text.c_str(), format, &time) == nullptr) {
    return std::nullopt;
  }
  return int64_t{timegm(&time)} * 1000;
}

Failure malformed(std::string_view what) { return fail_as(EPROTO, "the server sent ", what); }

}  // namespace

std::string error_code(const Answer& answer) { return error_field(answer, "Code"); }

Failure refusal(const Answer& answer, const StoreAddress& address) {
  const std::string code = error_code(answer);
  if (answer.status == 404 && code == "NoSuchKey") {
    return fail(Code::not_found, "no such object");
  }
  std::string message = cat("HTTP ", answer.status);
  if (!code.empty()) {
    const std::string said = cat(code, ": ", error_field(answer, "Message"));
    message += cat(' ', quote(without_secrets(said, address)));
  }
  const Remedy remedy = remedy_for(answer.status, code, address);
  if (!remedy.advice.empty()) {
    message += cat("; ", remedy.advice);
  }
  if (const auto region = answer.header("x-amz-bucket-region");
      !region.empty() && region != address.region) {
    message += cat(" (the bucket is in ", quote(region), ')');
  }
  return fail_as(remedy.os_error, message);
}

Result<size_t> check_range(const Answer& answer, uint64_t offset, size_t size) {
  if (answer.status == 416) {  // The object ends before `offset`.
    return 0;
  }
  if (answer.status != 206) {
    return malformed(cat("HTTP ", answer.status, " where a range of bytes was asked for"));
  }
  const std::string_view given = answer.header("content-range");
  const auto total = parse_number<uint64_t>(given.substr(given.rfind('/') + 1));
  if (total && *total > offset && !answer.is_cut) {
    const size_t due = std::min<uint64_t>(size, *total - offset);
    if (given == cat("bytes ", offset, '-', offset + due - 1, '/', *total) &&
        answer.range_size == due) {
      return due;
    }
  }
  return malformed(cat(answer.range_size, " bytes as ", quote(given), " where ", size,
                       " from byte ", offset, " were asked for"));
}

Result<ObjectStatus> parse_status(const Answer& answer) {
  const auto size = parse_number<uint64_t>(answer.header("content-length"));
  const auto time = parse_time(std::string(answer.header("last-modified")), "%a, %d %b %Y %T GMT");
  if (!size || !time) {
    return malformed("no length or no date of an object");
  }
  return ObjectStatus{*size, *time};
}

Result<KeyPage> parse_key_page(std::string_view xml) {
  pugi::xml_document document;
  const pugi::xml_node root = load_root(document, xml, "ListBucketResult");
  const std::string_view has_more = root.child_value("IsTruncated");
  KeyPage page;
  if (has_more == "true") {
    page.next_token = root.child_value("NextContinuationToken");
  }
  // Garbage collection trusts a listing, so a part of one must never pass for the whole.
  if (has_more != "false" && page.next_token.empty()) {
    return malformed("a listing that is not whole");
  }
  for (const pugi::xml_node entry : root.children("Contents")) {
    page.keys.emplace_back(entry.child_value("Key"));
  }
  return page;
}

Result<UploadPage> parse_upload_page(std::string_view xml) {
  pugi::xml_document document;
  const pugi::xml_node root = load_root(document, xml, "ListMultipartUploadsResult");
  if (!root) {
    return malformed("no list of uploads");
  }
  UploadPage page;
  for (const pugi::xml_node entry : root.children("Upload")) {
    page.uploads.push_back({entry.child_value("Key"), entry.child_value("UploadId"),
                            parse_time(entry.child_value("Initiated"), "%Y-%m-%dT%T")});
  }
  if (root.child("IsTruncated").text().as_bool()) {
    page.next_markers = {{"key-marker", root.child_value("NextKeyMarker")},
                         {"upload-id-marker", root.child_value("NextUploadIdMarker")}};
  }
  return page;
}

Result<std::string> parse_upload_id(std::string_view xml) {
  pugi::xml_document document;
  std::string id =
      load_root(document, xml, "InitiateMultipartUploadResult").child_value("UploadId");
  if (id.empty()) {
    return malformed("no id for an upload");
  }
  return id;
}

std::string format_part_list(const std::vector<std::string>& tags) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  root.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
  for (size_t index = 0; index < tags.size(); ++index) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = index + 1;
    part.append_child("ETag").text() = tags[index].c_str();
  }
  std::ostringstream xml;
  document.save(xml, "", pugi::format_raw);
  return xml.str();
}

bool confirms_completion(std::string_view xml) {
  pugi::xml_document document;
  return !load_root(document, xml, "CompleteMultipartUploadResult").empty();
}

}  // namespace dsec::store
