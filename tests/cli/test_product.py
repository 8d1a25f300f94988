"""Installation, the version, shell completion and the schema."""

import json
import re
import subprocess

import jsonschema
import pytest
import torch
import yaml

from tests.support.programs import BRAID, BUILD, ROOT, braid, environment_with, refusal


def output_of(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_an_installed_braid_trains_its_example_with_nothing_of_the_checkout(prefix, real_model, tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\nWhere to?,To sea\n")
    script = f"""
        mount -t tmpfs none {BUILD}; mount -t tmpfs none {ROOT}
        braid examples
        braid train examples/captain.yaml --model {real_model} --eval-data rows.csv --max-steps 1 --output-dir out
    """
    variables = environment_with(dict(PATH=f"{prefix}/bin:/usr/bin:/bin", LD_LIBRARY_PATH=None))
    output_of("unshare", "--map-root-user", "--mount", "sh", "-ec", script, cwd=tmp_path, env=variables)
    assert (tmp_path / "out" / "adapter_model.safetensors").exists()
    assert (prefix / "share/braid/recipes/qwen3-8b-qlora.yaml").exists()
    (tmp_path / "examples/captain.yaml").write_text("mine")
    assert "differs" in refusal("examples", cwd=tmp_path)


def test_the_version_names_the_commit_libtorch_and_the_back_ends():
    text = braid("--version").stdout
    commit = re.fullmatch(r"braid [\d.]+\ncommit (\w+)\nLibTorch ([\d.]+)\nSIMD \w+\nback ends: cpu, gloo.*\n", text)
    assert torch.__version__.split(".")[:2] == commit[2].split(".")[:2]
    if (ROOT / ".git").exists():
        assert output_of("git", "cat-file", "-t", commit[1], cwd=ROOT) == "commit\n"


def test_the_conda_recipe_has_the_builds_version_and_libraries():
    recipe = yaml.safe_load((ROOT / "deploy/conda/recipe.yaml").read_text())
    assert braid("--version").stdout.split()[1] == recipe["package"]["version"]
    # A recipe must end a version in .* where an environment need not.
    wanted = set(yaml.safe_load((ROOT / "env/build.yml").read_text().replace(".*", ""))["dependencies"])
    named = [*recipe["requirements"]["build"], *recipe["requirements"]["host"]]
    spelt = {entry.replace(" >", ">").replace(" ", "=").replace(".*", "") for entry in named}
    assert {entry.partition("=")[0] for entry in wanted - spelt} == {"gxx", "ccache", "mold", "gtest"}


BASH = """
source "$1/share/bash-completion/completions/braid"
COMP_WORDS=($2); [[ $2 == *" " ]] && COMP_WORDS+=(""); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_braid; printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = "source $argv[1]/share/fish/vendor_completions.d/braid.fish; complete -C $argv[2] | cut -f1"
# zsh completes only on a terminal, so the script gives it one and prints the line that Tab produces.
ZSH = """
zmodload zsh/zpty; zpty shell zsh -f
zpty -w shell "fpath=($1/share/zsh/site-functions \\$fpath); autoload compinit; compinit -u -D"
zpty -w shell 'braid() { echo "got" "$@" "."; exit }'
zpty -w shell "$2"$'\\t'
zpty -r shell line '*got * .*'; line=${${line##*got }%% .*}; echo ${line##* }
"""


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    "typed, word",
    [("braid tra", "train"), ("braid train --learn", "--learning-rate"), ("braid eval --precision b", "bf16")],
)
def test_completion(shell, typed, word, prefix):
    words = dict(bash=[BASH, "bash"], zsh=[ZSH, "zsh"], fish=[FISH])[shell]
    variables = environment_with(dict(PATH=f"{BRAID.parent}:{environment_with({})['PATH']}"))
    assert output_of(shell, "-c", *words, prefix, typed, timeout=60, env=variables).split() == [word]


def test_the_schema_takes_what_braid_does(job, prefix):
    validator = jsonschema.Draft7Validator(json.loads((prefix / "share/braid/schema.json").read_text()))
    validator.check_schema(validator.schema)
    for path in [*ROOT.glob("recipes/*.yaml"), *ROOT.glob("examples/*.yaml")]:
        validator.validate(yaml.safe_load(path.read_text()))
    validator.validate(json.loads(braid("plan", **job, json=True).stdout)["options"])
    for name, value in dict(zero=4, precision="int8", lerning_rate=1, shuffle="maybe", max_steps=1.5, seed=[1]).items():
        assert not validator.is_valid({name: value})
        assert name.replace("_", "-") in refusal("config", f"--{name.replace('_', '-')}={value}")
