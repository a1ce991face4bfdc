// libcurl, loaded on first use. Linking it and its thirty libraries adds 6 ms to every command.
#pragma once

#include <curl/curl.h>

#include "base/result.h"

namespace dsec::store {

struct CurlLibrary {
  decltype(&curl_easy_init) easy_init;
  decltype(&curl_easy_cleanup) easy_cleanup;
  decltype(&curl_easy_reset) easy_reset;
  decltype(&curl_easy_setopt) easy_setopt;
  decltype(&curl_easy_perform) easy_perform;
  decltype(&curl_easy_strerror) easy_strerror;
  decltype(&curl_slist_append) slist_append;
  decltype(&curl_slist_free_all) slist_free_all;
};

const Result<CurlLibrary>& curl_library();

}  // namespace dsec::store
