#include "store/s3/transport.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/scope_exit.h"
#include "store/attempts.h"
#include "store/curl_library.h"

namespace dsec::store {
namespace {

constexpr size_t kMostIdle = 64;
constexpr size_t kMostHeaders = 200;
constexpr size_t kErrorLimit = 64 * kKiB;
constexpr long kConnectMs = 5000;
// A server that drips bytes never stalls, so a transfer must also keep this pace on average.
constexpr uint64_t kSlowestBytesPerSecond = 4 * kKiB;

// What libcurl's callbacks share during one request.
struct Exchange {
  const Request& request;
  Answer answer;
  Deadline started_at = Clock::now();
  Deadline moved_at = started_at;
  uint64_t moved = 0;
};

size_t on_header(char* data, size_t, size_t size, void* context) {
  Answer& answer = static_cast<Exchange*>(context)->answer;
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) {  // Again after a 100, or after a proxy's own answer.
    const auto words = split(trim(line), ' ');
    answer.status = words.size() < 2 ? 0 : parse_number<int>(words[1]).value_or(0);
    answer.headers.clear();
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    answer.headers[name] = trim(line.substr(colon + 1));
  }
  return answer.headers.size() > kMostHeaders ? 0 : size;
}

size_t on_body(char* data, size_t, size_t size, void* context) {
  const Request& request = static_cast<Exchange*>(context)->request;
  Answer& answer = static_cast<Exchange*>(context)->answer;
  if (answer.status == 206) {
    answer.is_cut = size > request.range.size() - answer.range_size;
    if (!answer.is_cut) {
      std::copy_n(data, size, request.range.data() + answer.range_size);
      answer.range_size += size;
    }
  } else {
    const size_t limit = answer.status / 100 == 2 ? request.limit : kErrorLimit;
    answer.is_cut = size > limit - answer.body.size();
    if (!answer.is_cut) {
      answer.body.append(data, size);
    }
  }
  return answer.is_cut ? 0 : size;
}

// libcurl's own low-speed limit averages over several seconds, and so notices a stall late.
int on_progress(void* context, curl_off_t, curl_off_t received, curl_off_t, curl_off_t sent) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  const Deadline now = Clock::now();
  if (const auto moved = static_cast<uint64_t>(received + sent); moved != exchange.moved) {
    exchange.moved = moved;
    exchange.moved_at = now;
  }
  const Duration patience = exchange.request.patience;
  const std::chrono::seconds earned(exchange.moved / kSlowestBytesPerSecond);
  return now - exchange.moved_at > patience || now - exchange.started_at > 4 * patience + earned;
}

curl_socket_t open_socket(void*, curlsocktype, curl_sockaddr* address) {
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

curl_slist* list_headers(const CurlLibrary& curl, const Fields& headers) {
  curl_slist* list = curl.slist_append(nullptr, "expect:");  // Saves a round trip.
  for (const auto& [name, value] : headers) {
    list = curl.slist_append(list, cat(name, ": ", value).c_str());
  }
  return list;
}

void configure(const CurlLibrary& curl, CURL* handle, Exchange& exchange) {
  const auto set = [&](CURLoption option, auto value) { curl.easy_setopt(handle, option, value); };
  const Request& request = exchange.request;
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_USERAGENT, "dsec/" DSEC_VERSION);
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_CONNECTTIMEOUT_MS, kConnectMs);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_BUFFERSIZE, long{128 * kKiB});
  set(CURLOPT_OPENSOCKETFUNCTION, &open_socket);
  set(CURLOPT_HEADERFUNCTION, &on_header);
  set(CURLOPT_HEADERDATA, &exchange);
  set(CURLOPT_WRITEFUNCTION, &on_body);
  set(CURLOPT_WRITEDATA, &exchange);
  set(CURLOPT_XFERINFOFUNCTION, &on_progress);
  set(CURLOPT_XFERINFODATA, &exchange);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method == "HEAD") {
    set(CURLOPT_NOBODY, 1L);
  } else if (request.method == "PUT" || request.method == "POST") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
  }
}

Failure explain(CURLcode code, std::string_view detail) {
  switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
      return fail_as(ETIMEDOUT, "the server has stalled");
    case CURLE_OPERATION_TIMEDOUT:
      return fail_as(ETIMEDOUT, detail);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return fail_as(EACCES, detail, "; AWS_CA_BUNDLE names the certificates to trust");
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      return fail_as(ECONNREFUSED, detail, "; check the server, and AWS_ENDPOINT_URL");
    default:
      return fail_as(EIO, detail);
  }
}

}  // namespace

Transport::~Transport() {
  for (void* handle : idle_) {
    curl_library()->easy_cleanup(handle);
  }
}

void* Transport::take_handle() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) {
    return curl_library()->easy_init();
  }
  void* handle = idle_.back();
  idle_.pop_back();
  return handle;
}

void Transport::keep_handle(void* handle) {
  curl_library()->easy_reset(handle);
  std::unique_lock lock(mutex_);
  if (idle_.size() < kMostIdle) {
    idle_.push_back(handle);
    return;
  }
  lock.unlock();
  curl_library()->easy_cleanup(handle);
}

Result<Answer> Transport::send(const std::string& url, const Request& request) {
  DSEC_CHECK(curl_library());
  const CurlLibrary& curl = *curl_library();
  CURL* handle = take_handle();
  if (handle == nullptr) {
    return fail_as(ENOMEM, "libcurl cannot start a request");
  }
  curl_slist* headers = list_headers(curl, request.headers);
  const ScopeExit release([&] {
    keep_handle(handle);
    curl.slist_free_all(headers);
  });

  Exchange exchange{request};
  char detail[CURL_ERROR_SIZE] = "";
  configure(curl, handle, exchange);
  curl.easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl.easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
  curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, detail);
  if (!ca_file_.empty()) {
    curl.easy_setopt(handle, CURLOPT_CAINFO, ca_file_.c_str());
  }
  const CURLcode code = curl.easy_perform(handle);
  if (code != CURLE_OK && !exchange.answer.is_cut) {
    return explain(code, detail[0] == '\0' ? curl.easy_strerror(code) : detail);
  }
  return std::move(exchange.answer);
}

}  // namespace dsec::store
