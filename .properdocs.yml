site_name: bayesfactor_py
site_description: Default Bayes factors behind a formula interface
docs_dir: docs
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            force_inspection: true  # shared parameters are composed into docstrings on import
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            filters: ["!^_"]
nav:
  - Quick start: index.md
  - Guides:
      - A whole study: tutorial.md
      - Factorial designs: factorial.md
      - Trials, subjects and items: trials.md
      - Assumptions: assumptions.md
      - A longitudinal trial: longitudinal.md
      - Weights and changing variance: weights.md
      - Accuracy and ratings: accuracy.md
      - Counts and rates: counts.md
      - Many predictors or factors: search.md
      - Your data: data.md
      - After the model table: followup.md
      - Individual differences: individuals.md
      - t, correlation and count tests: simple-tests.md
      - Unequal variances, ranks and counts: robust-tests.md
      - Meta-analysis: meta-analysis.md
      - The name-letter test: name-letter.md
      - Planning a study: planning.md
      - Many outcomes: many-outcomes.md
      - Cores and clusters: parallel.md
  - Reference:
      - API: api.md
      - Coming from R: from-r.md
      - Models and methods: method.md
      - Performance: performance.md
      - Limits: limits.md
  - Development:
      - Architecture: architecture.md
      - Contributing: contributing.md
