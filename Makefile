CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
export PATH := $(CURDIR)/.conda/bin:$(PATH)

ENV := .conda/.installed
DEV := .conda/.dev-installed
PARAVIEW := .conda-paraview/.installed
PEERS := .venv-peers/.installed

.PHONY: env demo test test-long test-ranks test-paraview test-container lint benchmark benchmark-curves benchmark-walls benchmark-products benchmark-whole benchmark-scale faults coefficients kramers accuracy clean

# $(call create,PREFIX,FILE)
define create
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda first: https://mamba.readthedocs.io"; exit 1; }
	rm -rf $(1)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(1)" --file $(2)
endef

env: $(ENV)

.conda/.created: environment.yml
	$(call create,.conda,environment.yml)
	touch $@

$(ENV): .conda/.created pyproject.toml
	.conda/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	.conda/bin/python -m compileall -q fpsolve
	touch $@

$(DEV): $(ENV)
	.conda/bin/python -m pip install --quiet --no-build-isolation --editable ".[dev]"
	touch $@

$(PARAVIEW): tests/paraview/environment.yml
	$(call create,.conda-paraview,$<)
	touch $@

$(PEERS): benchmarks/requirements.txt | $(ENV)
	.conda/bin/python -m venv --clear .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

demo: $(ENV)
	.conda/bin/mpirun -n 2 fpsolve run fpsolve/examples/demo.toml --out demo.out --force

test: $(DEV)
	.conda/bin/python -m pytest --numprocesses 2 --dist loadfile

test-long: $(DEV)
	.conda/bin/python -m pytest --numprocesses 2 --dist loadfile -m long

test-ranks: $(DEV)
	.conda/bin/python -m pytest -m crowded

test-paraview: $(DEV) $(PARAVIEW)
	PVPYTHON="$(CURDIR)/.conda-paraview/bin/pvpython" .conda/bin/python -m pytest -m paraview

# The images stay in build/, and plain folders work on any file system.
test-container: export CONTAINERS_STORAGE_CONF = $(CURDIR)/build/containers/storage.conf
test-container: $(DEV)
	mkdir -p build/containers
	printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/images"\nrunroot = "%s/run"\n' \
		"$(CURDIR)/build/containers" "$(CURDIR)/build/containers" > "$$CONTAINERS_STORAGE_CONF"
	tests/container/build.sh
	.conda/bin/python -m pytest -m container

lint: $(DEV)
	.conda/bin/ruff check .
	.conda/bin/ruff format --check .
	.conda/bin/mypy
	.conda/bin/lint-imports

benchmark: $(ENV) $(PEERS)
	.conda/bin/python benchmarks/run.py --peers .venv-peers/bin/python

benchmark-curves: $(ENV) $(PEERS)
	.conda/bin/python benchmarks/curves.py --peers .venv-peers/bin/python docs/performance.png

benchmark-walls: $(ENV)
	.conda/bin/python benchmarks/walls.py

benchmark-products: $(ENV)
	.conda/bin/python benchmarks/products.py

benchmark-whole: $(ENV)
	.conda/bin/python benchmarks/whole.py

faults: $(ENV)
	.conda/bin/python benchmarks/faults.py

benchmark-scale: $(ENV)
	.conda/bin/python benchmarks/scale.py $(ROWS)

coefficients: $(ENV)
	.conda/bin/python benchmarks/coefficients.py

kramers: $(ENV)
	.conda/bin/python benchmarks/kramers.py docs/kramers.png

accuracy: $(ENV)
	mkdir -p build
	.conda/bin/python benchmarks/accuracy.py | tee build/accuracy.jsonl
	.conda/bin/python benchmarks/accuracy.py --table build/accuracy.jsonl
	.conda/bin/python benchmarks/accuracy.py --flows | tee build/flows.jsonl
	.conda/bin/python benchmarks/accuracy.py --table build/flows.jsonl

clean:
	rm -rf .conda .conda-paraview .venv-peers build dist *.egg-info
