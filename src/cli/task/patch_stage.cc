#include "cli/task/patch_stage.h"

namespace dsec::cli {
namespace {

constexpr const char* kUploadedPatch = "/tmp/.dsec.patch";

// A way that fails must leave nothing for the next, so the merge is first tried on a spare index.
// `patch` fails on a hunk that the image already has, after applying the rest: hence the last line.
constexpr std::string_view kApplyPatch = R"sh(
trap 'rm -f "$patch" "$patch.index"' EXIT
command -v git >/dev/null || command -v patch >/dev/null || exit 127
git apply --verbose "$patch" && exit
if (export GIT_INDEX_FILE="$patch.index"; git read-tree HEAD && git apply --3way --cached "$patch"); then
  git update-index -q --refresh
  git apply --verbose --3way "$patch" && exit
fi
patch --batch --forward --fuzz=5 --no-backup-if-mismatch --reject-file=- -p1 -i "$patch" && exit
git apply --check --reverse "$patch" || exit 1
)sh";

// The paths in git's own diffs start at the top. From below it, `git apply` skips the files that
// are elsewhere, and succeeds.
constexpr std::string_view kGoToTop = R"sh(
cd -P "./$(git rev-parse --show-cdup 2>/dev/null)")sh";

}  // namespace

TaskStage stage_for_patch(std::string patch) {
  if (trim(patch).empty()) {
    return {};
  }
  // Programs that strip a model's answer take the last newline, which git needs.
  if (!patch.ends_with('\n')) {
    patch += '\n';
  }
  const bool is_of_git =
      patch.starts_with("diff --git ") || patch.find("\ndiff --git ") != std::string::npos;
  TaskStage stage;
  stage.files[kUploadedPatch] = patch;
  stage.command = {
      {"command", cat("patch=", kUploadedPatch, is_of_git ? kGoToTop : "", kApplyPatch)},
      {"merge_stderr", true},
      {"clock", "fair"}};
  return stage;
}

}  // namespace dsec::cli
