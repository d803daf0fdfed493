#!/bin/sh
# Builds the wheel, installs it outside the checkout, and uses it. Needs the `test` group of pyproject.toml.
set -eu
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

python3 -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$directory" .
cd "$directory"
python3 -m pip install --quiet --no-deps --target site prenorm-*.whl
export PYTHONPATH="$directory/site"
site/bin/prenorm --version
site/bin/prenorm-serve --help >/dev/null
python3 - <<'END'
import pathlib
import prenorm

package = pathlib.Path(prenorm.__file__).parent
assert package.parent.name == "site" and (package / "py.typed").exists()
assert len(prenorm.Model("tiny-pre", offline=True).generate("a", max_tokens=3, ignore_eos=True).tokens) == 3
assert "<svg" in prenorm.compare().html
END
echo "the wheel works"
