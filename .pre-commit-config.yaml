# The tools come from .venv, which tools/install makes, so they are those of tools/test.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^nova_mig/.*\.py$
        pass_filenames: false
      - id: imports
        name: import-linter
        entry: .venv/bin/lint-imports --no-logo
        language: system
        types: [python]
        pass_filenames: false
      - id: shellcheck
        name: shellcheck
        entry: shellcheck --external-sources
        language: system
        types: [shell]
      - id: reno
        name: release notes
        entry: .venv/bin/reno -q lint
        language: system
        files: ^releasenotes/
        pass_filenames: false
