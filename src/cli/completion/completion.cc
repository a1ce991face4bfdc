#include "cli/completion/completion.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <cctype>

#include "cli/api_client.h"
#include "cli/completion/request.h"
#include "cli/display.h"

namespace dsec::cli {
namespace {

using completion::Candidate;
using completion::Live;

// A Tab must not hang the shell, whatever the server does.
constexpr itimerspec kLookupTime{.it_value = {.tv_sec = 2}};

// A shell puts a candidate on the command line as it is.
bool needs_no_quotes(std::string_view word) {
  return std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_./:@+=").find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

Call single_try(const char* collection, http::Fields query) {
  return {.method = "GET", .path = {collection}, .query = std::move(query), .repeatable = false};
}

Result<> add_sandboxes(Api& api, Live live, std::vector<Candidate>& to) {
  http::Fields filter{{"limit", "1000"}};
  if (live == Live::logged_sandboxes) {
    filter.emplace_back("state", "all");
  }
  for (http::Fields query = filter;;) {
    DSEC_TRY(page, api.call(single_try("sandboxes", query)));
    for (const json::object& sandbox : objects_at(page, "sandboxes")) {
      const std::string about = cat(text_at(sandbox, "state"), ' ', text_at(sandbox, "image"), ' ',
                                    text_at(sandbox, "job"));
      to.push_back({text_at(sandbox, "id"), about});
    }
    const std::string cursor = text_at(page, "next_cursor");
    if (cursor.empty()) {
      return {};
    }
    query = filter;
    query.emplace_back("cursor", cursor);
  }
}

Result<> add_images(Api& api, Live live, std::vector<Candidate>& to) {
  DSEC_TRY(answer, api.call(single_try("images", {})));
  for (const json::object& image : objects_at(answer, "images")) {
    const std::string kind = text_at(image, "kind");
    if (live == Live::images_and_layers || (kind == "layer") == (live == Live::layers)) {
      to.push_back({text_at(image, "name"), kind});
    }
  }
  return {};
}

Result<> add_live_names(Live live, std::optional<std::string> state_dir,
                        std::vector<Candidate>& to) {
  if (state_dir && state_dir->starts_with("~/")) {  // The shell has expanded nothing yet.
    state_dir->replace(0, 1, environment_value("HOME"));
  }
  DSEC_TRY(credentials, find_credentials(state_dir));
  DSEC_TRY(unbounded, Api::connect(std::move(credentials)));
  const Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  DSEC_SYS(timerfd_settime(timer.get(), 0, &kLookupTime, nullptr), "set a timer");
  Api api = unbounded.another(timer.get());
  const bool of_sandboxes = live == Live::sandboxes || live == Live::logged_sandboxes;
  return of_sandboxes ? add_sandboxes(api, live, to) : add_images(api, live, to);
}

}  // namespace

Result<> print_completions(std::span<const Command> grammar, std::span<const std::string> words) {
  completion::Request request = completion::read_line(grammar, words);
  std::vector<Candidate> candidates = std::move(request.fixed);
  if (request.live != Live::none) {
    // With no server, or a slow one, what was found so far will do.
    std::ignore = add_live_names(request.live, request.state_dir, candidates);
  }
  constexpr const char* kPaths[] = {"none", "files", "folders"};
  std::string lines = cat(kPaths[static_cast<size_t>(request.paths)], '\n');
  for (const Candidate& candidate : candidates) {
    const std::string word = cat(request.prefix, candidate.word, request.suffix);
    if (needs_no_quotes(word) && (words.empty() || word.starts_with(words.back()))) {
      lines += cat(word, '\t', printable(trim(candidate.help)), '\n');
    }
  }
  return print(lines);
}

}  // namespace dsec::cli
