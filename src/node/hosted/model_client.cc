#include "node/hosted/model_client.h"

#include <map>
#include <mutex>
#include <thread>

#include "store/curl_library.h"

namespace dsec {
namespace {

constexpr size_t kLargestAnswer = 64 * kMiB;

using PostPtr = std::shared_ptr<Post>;

size_t take_answer(const char* bytes, size_t, size_t count, void* post) {
  std::string& answer = static_cast<Post*>(post)->answer;
  if (answer.size() + count > kLargestAnswer) {
    return 0;
  }
  answer.append(bytes, count);
  return count;
}

}  // namespace

class ModelClient::Engine {
 public:
  explicit Engine(const store::CurlLibrary& curl)
      : curl_(curl),
        multi_(curl.multi_init()),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  ~Engine() {
    thread_.request_stop();
    curl_.multi_wakeup(multi_);
    thread_.join();
    curl_.multi_cleanup(multi_);
  }

  void order(PostPtr post, bool wanted) {
    const std::lock_guard lock(mutex_);
    orders_.emplace_back(std::move(post), wanted);
    curl_.multi_wakeup(multi_);
  }

 private:
  struct Transfer {
    PostPtr post;
    CURL* handle;
    curl_slist* headers;
  };

  void run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::unique_lock lock(mutex_);
      const auto orders = std::exchange(orders_, {});
      lock.unlock();
      for (const auto& [post, wanted] : orders) {
        if (wanted) {
          add(post);
        } else {
          remove(post.get());
        }
      }
      int count = 0;
      curl_.multi_perform(multi_, &count);
      while (const CURLMsg* message = curl_.multi_info_read(multi_, &count)) {
        finish(message->easy_handle, message->data.result);
      }
      curl_.multi_poll(multi_, nullptr, 0, 60'000, nullptr);
    }
    while (!transfers_.empty()) {
      remove(transfers_.begin()->first);
    }
  }

  void add(const PostPtr& post) {
    Transfer transfer{post, curl_.easy_init(), curl_.slist_append(nullptr, "Expect:")};
    for (const std::string& header : post->headers) {
      transfer.headers = curl_.slist_append(transfer.headers, header.c_str());
    }
    const auto set = [&](CURLoption option, auto value) {
      curl_.easy_setopt(transfer.handle, option, value);
    };
    set(CURLOPT_URL, post->url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_HTTPHEADER, transfer.headers);
    set(CURLOPT_POSTFIELDS, post->body.data());
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(post->body.size()));
    set(CURLOPT_WRITEFUNCTION, take_answer);
    set(CURLOPT_WRITEDATA, post.get());
    set(CURLOPT_PRIVATE, post.get());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    // Generating is silent, so only probes tell a slow model from a machine that has vanished.
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_TCP_KEEPIDLE, 30L);
    set(CURLOPT_TCP_KEEPINTVL, 5L);
    curl_.multi_add_handle(multi_, transfer.handle);
    transfers_.emplace(post.get(), std::move(transfer));
  }

  void finish(CURL* handle, CURLcode code) {
    Post* post = nullptr;
    long status = 0;
    const char* type = nullptr;
    curl_.easy_getinfo(handle, CURLINFO_PRIVATE, &post);
    curl_.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    curl_.easy_getinfo(handle, CURLINFO_CONTENT_TYPE, &type);
    post->status = static_cast<unsigned>(status);
    post->content_type = type == nullptr ? "" : type;
    if (code != CURLE_OK) {
      post->status = Failure(Error{Code::internal, curl_.easy_strerror(code), Executed::no,
                                   code == CURLE_WRITE_ERROR ? EFBIG : 0});
    }
    remove(post);
  }

  void remove(const Post* post) {
    if (auto entry = transfers_.extract(post)) {
      Transfer& transfer = entry.mapped();
      curl_.multi_remove_handle(multi_, transfer.handle);
      curl_.easy_cleanup(transfer.handle);
      curl_.slist_free_all(transfer.headers);
      dsec::post([ended = std::move(transfer.post)] { ended->ended.set(); });
    }
  }

  const store::CurlLibrary& curl_;
  CURLM* multi_;
  std::mutex mutex_;
  std::vector<std::pair<PostPtr, bool>> orders_;
  std::map<const Post*, Transfer> transfers_;
  std::jthread thread_;
};

ModelClient::ModelClient() = default;
ModelClient::~ModelClient() = default;

Result<> ModelClient::start(const PostPtr& post) {
  if (!engine_) {
    const auto& curl = store::curl_library();
    if (!curl) {
      return fail(Code::unsupported, "a model call: ", curl.error().message);
    }
    engine_ = std::make_unique<Engine>(*curl);
  }
  engine_->order(post, true);
  return {};
}

void ModelClient::cancel(const PostPtr& post) { engine_->order(post, false); }

}  // namespace dsec
