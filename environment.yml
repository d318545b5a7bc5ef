# From this folder: conda env create -f environment.yml
name: opik-verify-nb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      # The dependencies are declared once, in pyproject.toml.
      - .[lab]
