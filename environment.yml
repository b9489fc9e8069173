# The dependencies of pyproject.toml, from conda-forge. With conda, mamba or micromamba, in this folder:
#
#     conda env create --file environment.yml
#     conda run --name labkit pip install --no-deps .
#
# The second step is apart because a `pip:` section cannot say --no-deps.
name: labkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - filelock>=3.15
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyter_client>=8.9
  - jupyterlab>=4.2
  - matplotlib-base>=3.10
  - nbconvert-core>=7.16
  - numba>=0.63
  - numpy>=2.3
  - pandas>=2.2
  - pandoc>=3.12  # older ones write symbols that Typst 0.15 rejects
  - papermill>=2.6
  - pillow>=11
  - psutil>=6
  - pypandoc
  - pyyaml>=6
  - scipy>=1.15
  - seaborn-base>=0.13
  - threadpoolctl>=3.5
  - typst-py>=0.14
  - pip
