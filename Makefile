# make reports: profile on a GPU, or replay the recordings with none. make test: run the tests.
# EXTRAS adds optional packages, as in: make reports EXTRAS=torch,slurm

PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11 python3.14, \
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print(sys.executable)' 2>/dev/null)))
EXTRAS ?=

comma := ,
space := $() $()

# cuda12 or cuda13, whichever the driver runs, and nothing with no GPU.
cuda_extra := $(if $(PYTHON),$(shell PYTHONPATH=src "$(PYTHON)" -m gapline.capture.driver 2>/dev/null))
installed = $(addprefix .venv/.has-,base $(cuda_extra) $(subst $(comma),$(space),$(EXTRAS)) $(1))

.PHONY: reports test unit lint constraints
.NOTPARALLEL:

reports: $(call installed)
	.venv/bin/snakemake --cores 1 reports/all

test: $(call installed,dev)
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

unit: $(call installed,dev)
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 tests/unit

lint: $(call installed,dev)
	.venv/bin/ruff format --check .
	.venv/bin/ruff check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/snakefmt --check Snakefile rules
	.venv/bin/snakemake --lint
	cd src/gapline/render/html && npx --yes --package typescript@7.1.2 tsc && npx --yes @biomejs/biome@2.6.11 ci

.venv/bin/pip:
	$(if $(PYTHON),,$(error Python 3.11 or later is needed. Name it with PYTHON=/path/to/python))
	"$(PYTHON)" -m venv .venv

.venv/.has-%: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.$(if $(filter-out base,$*),[$*])'
	touch $@

# Needs uv. CUDA's own libraries are left out, as their versions must follow the driver.
# CuPy is held at the version that made the recordings, and whose compiler options the tests borrow.
constraints:
	echo 'cupy-cuda12x<14.3 cupy-cuda13x<14.3 numba-cuda numpy<2.5' | tr ' ' '\n' | \
		uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --extra dev --extra slurm pyproject.toml - | \
		grep -v -E '^(cuda|nvidia)-' > constraints.txt
