PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint bench bench-services soak scale check-deploy tools conformance

install: .venv/.installed

demo: .venv/.installed
	@$(BIN)/dicomnode demo $(if $(INPUT),--input "$$INPUT")

test: lint tools
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.installed-dev tools
	$(INSTALL) --no-deps diffdrr einops fastcore pandas dynamic-network-architectures
	$(BIN)/python -m benchmarks $(if $(INPUT),--input "$$INPUT") $(if $(ONLY),--only $(ONLY)) \
	  $(if $(TURNS),--turns $(TURNS))

bench-services: .venv/.installed-dev tools
	$(BIN)/python -m benchmarks.retrieve $(if $(INPUT),"$$INPUT")
	$(BIN)/python -m benchmarks.query
	$(BIN)/python -m benchmarks.console $(if $(INPUT),"$$INPUT")

conformance: .venv/.installed
	$(BIN)/python -m tools.conformance

soak: .venv/.installed-dev tools
	$(BIN)/python -m benchmarks.load $(if $(INPUT),"$$INPUT")
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.day

scale: .venv/.installed-dev tools
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.cohort

# Needs systemd-analyze, docker-compose and promtool, but no Docker engine.
check-deploy:
	deploy/check.sh

# The real peers that tests talk to. Tests that lack one skip, and say so.
tools:
	@if [ ! -x /usr/bin/storescu ] || [ ! -x /usr/bin/dciodvfy ] || [ ! -x /usr/sbin/Orthanc ] \
	  || [ ! -x /usr/bin/strace ] || [ ! -x /usr/bin/chromium ] || [ ! -x /usr/bin/pdftotext ] \
	  || [ ! -x /usr/bin/openssl ] || [ ! -e /usr/share/orthanc/plugins/libOrthancDicomWeb.so ]; then \
	  as_root=$$([ "$$(id -u)" = 0 ] || echo "sudo -n"); \
	  { $$as_root apt-get update -qq && $$as_root env DEBIAN_FRONTEND=noninteractive \
	    apt-get install -y -qq --no-install-recommends dcmtk dicom3tools orthanc orthanc-dicomweb \
	    openssl strace chromium fonts-liberation poppler-utils; } >/dev/null \
	  || echo "Some of the programs that tests use could not be installed, so those tests will skip."; \
	fi

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/.installed
