#include "cli/task/swe_recipes.h"

#include <algorithm>

#include "base/text.h"

namespace dsec::cli {
namespace {

constexpr std::string_view kPipEditable = "python -m pip install -e .";
constexpr std::string_view kPipWithTests = "python -m pip install -e '.[test]'";
constexpr std::string_view kPipWithDev = "python -m pip install -e '.[dev]'";
constexpr std::string_view kSetupPy = "python setup.py install";
constexpr std::string_view kDjangoTests =
    "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1";
constexpr std::string_view kOldDjangoLocale =
    "export LANG=en_US.UTF-8 LC_ALL=en_US.UTF-8 LANGUAGE=en_US:en PYTHONIOENCODING=utf8";
constexpr std::string_view kDjango3Locale =
    "sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen\n"
    "export LANG=en_US.UTF-8 LC_ALL=en_US.UTF-8 LANGUAGE=en_US:en";

// The first that fits is taken.
constexpr SweRecipe kSweRecipes[] = {
    {"astropy/astropy", "0.1 0.2 0.3 0.4 1.1 1.2 1.3", LogStyle::pytest_whole_names, kPipWithTests,
     "pytest -rA -vv -o console_output_style=classic --tb=no"},
    {"astropy/astropy", "", LogStyle::pytest_whole_names, kPipWithTests},
    {"django/django", "1.4 1.5 1.6", LogStyle::django, kSetupPy, kDjangoTests},
    {"django/django", "1.9", LogStyle::django, kSetupPy, "./tests/runtests.py --verbosity 2",
     kOldDjangoLocale},
    {"django/django", "1.7 1.8 1.10 1.11 2.0 2.1 2.2", LogStyle::django, kSetupPy, kDjangoTests,
     kOldDjangoLocale},
    {"django/django", "3.0 3.1 3.2", LogStyle::django, kPipEditable, kDjangoTests, kDjango3Locale},
    {"django/django", "", LogStyle::django, kPipEditable, kDjangoTests},
    {"marshmallow-code/marshmallow", "", LogStyle::pytest, kPipWithDev},
    {"matplotlib/matplotlib", "1.0 1.1 1.2 1.3 1.4 1.5 2.0 2.1 2.2", LogStyle::matplotlib,
     "python setup.py build; python setup.py install"},
    {"matplotlib/matplotlib", "3.8 3.9", LogStyle::matplotlib,
     "python -m pip install --no-build-isolation -e '.[dev]'"},
    {"matplotlib/matplotlib", "", LogStyle::matplotlib},
    {"mwaskom/seaborn", "0.11", LogStyle::seaborn, kPipEditable, "pytest --no-header -rA"},
    {"mwaskom/seaborn", "", LogStyle::seaborn, kPipWithDev, "pytest --no-header -rA"},
    {"pallets/flask", "", LogStyle::pytest},
    {"psf/requests", "", LogStyle::pytest_short_paths, "python -m pip install ."},
    {"pvlib/pvlib-python", "", LogStyle::pytest, "python -m pip install -e '.[all]'"},
    {"pydata/xarray", "", LogStyle::pytest},
    {"pydicom/pydicom", "", LogStyle::pytest_short_paths},
    {"pylint-dev/astroid", "", LogStyle::pytest},
    {"pylint-dev/pylint", "", LogStyle::pytest_short_paths},
    {"pytest-dev/pytest", "", LogStyle::pytest},
    {"pyvista/pyvista", "", LogStyle::pytest},
    {"scikit-learn/scikit-learn", "", LogStyle::pytest_whole_names,
     "python -m pip install --no-use-pep517 --no-build-isolation -e ."},
    {"sphinx-doc/sphinx", "", LogStyle::pytest_whole_names, kPipWithTests,
     "tox --current-env -epy39 -v --"},
    {"sqlfluff/sqlfluff", "", LogStyle::pytest},
    {"sympy/sympy", "", LogStyle::sympy, kPipEditable,
     "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose"},
};

// Each name follows "parse_log_".
constexpr std::pair<std::string_view, LogStyle> kLogParsers[] = {
    {"pytest astroid flask marshmallow pvlib pyvista sqlfluff xarray", LogStyle::pytest},
    {"pytest_options pydicom pylint requests", LogStyle::pytest_short_paths},
    {"pytest_v2 astropy scikit sphinx", LogStyle::pytest_whole_names},
    {"matplotlib", LogStyle::matplotlib},
    {"seaborn", LogStyle::seaborn},
    {"django", LogStyle::django},
    {"sympy", LogStyle::sympy},
};

bool is_listed_in(std::string_view words, std::string_view word) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

}  // namespace

const SweRecipe* find_swe_recipe(std::string_view repository, std::string_view version) {
  const auto* found = std::ranges::find_if(kSweRecipes, [&](const SweRecipe& recipe) {
    return recipe.repository == repository &&
           (recipe.versions.empty() || is_listed_in(recipe.versions, version));
  });
  return found == std::end(kSweRecipes) ? nullptr : found;
}

std::optional<LogStyle> style_of_log_parser(std::string_view name) {
  constexpr std::string_view kPrefix = "parse_log_";
  for (const auto& [names, style] : kLogParsers) {
    if (name.starts_with(kPrefix) && is_listed_in(names, name.substr(kPrefix.size()))) {
      return style;
    }
  }
  return std::nullopt;
}

}  // namespace dsec::cli
