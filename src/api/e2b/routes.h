// The routes of E2B's APIs, and what their handlers share.
#pragma once

#include <boost/json/value.hpp>

#include "api/route.h"
#include "cluster/json_reading.h"

namespace dsec::api::e2b {

using cluster::number_in;

// The control API. These run on the node that was asked, behind an API key.
std::span<const Route> sandbox_routes();
std::span<const Route> listing_routes();
std::span<const Route> template_routes();

// The in-sandbox API. These run on the sandbox's node, with its id as the first parameter.
std::span<const Route> process_routes();
std::span<const Route> entry_routes();
std::span<const Route> watch_routes();
std::span<const Route> content_routes();

// The SDKs turn features on by it.
constexpr std::string_view kEnvdVersion = "0.6.4";

// A control request's body. None at all is an empty object.
Task<Result<json::object>> read_object(Call& call);

// Takes those fields out, and fails if one asks for anything.
Result<> refuse_fields(json::object& body, std::initializer_list<std::string_view> names);
Failure not_offered(std::string_view what);

Result<> fill_from_object(const Form& form, const json::object& body);

Task<Result<>> answer_with(Call& call, unsigned status, const json::value& body,
                           const http::Fields& headers = {});

}  // namespace dsec::api::e2b
