// Makes tars and saved images byte by byte, so that tests can also make ones that no tool would.
#pragma once

#include <boost/json.hpp>
#include <map>
#include <string>
#include <vector>

namespace dsec::image::test {

struct Item {
  std::string path;
  char type = '0';
  std::string content;
  std::string link;
  unsigned mode = 0644;
  std::map<std::string, std::string> pax;

  Item with(const std::string& key, const std::string& value) const;
  Item xattr(const std::string& name, const std::string& value) const;
};

using Items = std::vector<Item>;

Item file(const std::string& path, const std::string& content = "", unsigned mode = 0644);
Item folder(const std::string& path, unsigned mode = 0755);
Item symbolic(const std::string& path, const std::string& target);
Item hard(const std::string& path, const std::string& original);

std::string tar(const Items& items);

// Bytes that no compressor shrinks.
std::string noise(size_t size, unsigned seed = 1);

std::string digest_of(const std::string& bytes);

// The files of an OCI layout.
struct Layout {
  // Each of these gives a descriptor.
  boost::json::object add_blob(const std::string& bytes);
  boost::json::object add_image(const std::vector<std::string>& layers,
                                const boost::json::object& config = {});
  boost::json::object add_index(const boost::json::array& descriptors);

  void list(boost::json::object descriptor, const std::string& tag = "latest");
  Items files() const;

  Items blobs;
  boost::json::array listed;
};

std::string oci_archive(const std::vector<std::string>& layers,
                        const boost::json::object& config = {});

// As Docker 24 saves it: a repeated layer is a link to its first copy.
Items docker_save(const std::vector<std::string>& layers);

}  // namespace dsec::image::test
