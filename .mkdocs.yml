# Build with: mkdocs build --strict -f .mkdocs.yml
site_name: pm_copula
site_description: Gaussian copulas and multivariate Bayesian inversion for PyMC
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]

nav:
  - Home: index.md
  - Gallery:
      - Insurance claims: gallery/insurance.md
      - Joint crashes: gallery/crashes.md
      - An epilepsy trial: gallery/epilepsy.md
      - A personality survey: gallery/survey.md
      - The prevalence of diabetes: gallery/prevalence.md
      - A synthetic loan book: gallery/credit.md
  - Guides:
      - choosing.md
      - classification.md
      - regression.md
      - synthetic.md
      - mixtures.md
      - groups.md
      - confidence.md
      - copula.md
      - structures.md
      - vines.md
      - priors.md
      - latent.md
      - beyond_conjugacy.md
      - reporting.md
      - plots.md
      - sklearn.md
      - dask.md
  - Reference:
      - api.md
      - formats.md
      - tail_dependence.md
      - families.md
      - mathematics.md
      - performance.md
      - papers.md
      - data.md
      - contributing.md
      - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/formulas.py]

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # A PyMC distribution documents the parameters of its dist method on the class.
            docstring_options: {warn_unknown_params: false}
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            filters: ["!^_", "!^(rv_op|rv_type|state_)$"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

exclude_docs: |
  *.py
  __pycache__/
