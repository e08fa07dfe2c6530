# `make docs` builds the manual as a site. docs/site/pages.py adds the pages that are not in docs/.
site_name: senn_fast
site_description: Conformal sets and concept selection for self-explaining neural networks
site_dir: build/site
strict: true
exclude_docs: /site/
not_in_nav: |
  /examples/
  /LICENSE.md
  /CITATION.md
hooks: [docs/site/pages.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub's

plugins:
  - search
  - offline  # so that it works from a folder too
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [docs/site/pages.py:SharedEntries]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # "k, tail_weight: ..."

nav:
  - Home: index.md
  - Guide:
      - Sets:
          - guide/your-model.md
          - guide/heads.md
          - guide/rules.md
          - guide/risk.md
          - guide/tasks.md
          - guide/own-scores.md
      - Explanations and reports:
          - guide/explanations.md
          - guide/changes.md
          - guide/report.md
          - guide/plots.md
      - Experts:
          - guide/dialogues.md
          - guide/expert-page.md
      - Selection:
          - guide/selection.md
          - guide/p-values.md
          - guide/leakage.md
          - guide/dictionaries.md
          - guide/own-knockoffs.md
      - Deployment:
          - guide/export.md
          - guide/abstention.md
          - guide/drift.md
          - guide/online.md
          - guide/jobs.md
      - Other work:
          - guide/integrations.md
          - guide/models.md
  - Methods:
      - methods/guarantees.md
      - methods/search.md
      - methods/explanations.md
      - methods/dialogues.md
      - methods/deployment.md
      - methods/knockoffs.md
      - methods/p-values.md
      - methods/papers.md
  - Reference:
      - reference/api.md
      - reference/inputs.md
      - reference/heads.md
      - reference/files.md
      - reference/format.md
      - reference/glossary.md
      - Speed:
          - reference/performance.md
          - reference/backends.md
          - reference/gpu.md
          - benchmarks.md
      - Docstrings:
          - docstrings/senn_fast.md
          - docstrings/rules.md
          - docstrings/jobs.md
          - docstrings/plots.md
          - docstrings/models.md
          - docstrings/datasets.md
          - docstrings/integrations.md
      - Project:
          - reference/contributing.md
          - changelog.md
