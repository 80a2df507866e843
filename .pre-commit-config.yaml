# These run the tools of the `lint` extra, so they agree with .ci/run on versions.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: layers
        name: import layers
        entry: lint-imports
        language: system
        files: ^jaxsid/
        pass_filenames: false
