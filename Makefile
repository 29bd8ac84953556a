PYTHON ?= python3
BIN := .venv/bin
# Most of what is installed is never imported, and compiling it all takes minutes.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable
TEST_PACKAGES := redis-server chromium dcmtk nginx fonts-liberation orthanc orthanc-dicomweb \
	gcc libc6-dev

# Since pip compiles nothing, this would make each process that a test starts compile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve install test lint format constraints test-programs

serve: .venv/.serving
	$(BIN)/scopewise serve $(ARGS)

install: .venv/.everything

test: lint test-programs
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

format: .venv/.everything
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Pins what is installed now. Upgrade a package in .venv, run the tests, then run this.
# ml_dtypes is held back: 0.7.0 adds over a second to the start of every process.
constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

# What the tests start besides the server. Those that need MediaMTX or MinIO are skipped without it.
test-programs: | $(BIN)/pip
	@(for program in redis-server chromium dsrdump nginx Orthanc cc; do \
		PATH=$$PATH:/usr/sbin command -v $$program || exit; done) >/dev/null \
		|| (apt-get update -qq && apt-get install -y -qq --no-install-recommends $(TEST_PACKAGES)) \
		|| (echo "Install what the tests need: $(TEST_PACKAGES)." >&2 && false)
	@command -v mediamtx >/dev/null || test -x .venv/tools/bin/mediamtx \
		|| micromamba create --quiet --yes --prefix $(CURDIR)/.venv/tools -c conda-forge mediamtx \
		|| echo "MediaMTX could not be installed, so RTSP and HLS will not be tested." >&2
	@command -v minio >/dev/null || test -x .venv/minio/bin/minio \
		|| micromamba create --quiet --yes --prefix $(CURDIR)/.venv/minio -c conda-forge minio-server \
		|| echo "MinIO could not be installed, so only moto's S3 will be tested." >&2

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[cpu]'
	touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[cpu,s3,train,dev]'
	touch $@ .venv/.serving
