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
  features: [content.code.copy, navigation.footer, navigation.sections]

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
  - Sets: [your-model.md, guarantees.md, risk.md, tasks.md, explanations.md, inputs.md, heads.md, search.md, own-scores.md]
  - Asking an expert: [dialogues.md]
  - Selection: [selection.md, p-values.md, dictionaries.md]
  - Deployment: [deployment.md, format.md]
  - Large jobs: [jobs.md, files.md]
  - Speed: [performance.md, backends.md, gpu.md, benchmarks.md]
  - Other work: [integrations.md, models.md, papers.md]
  - Reference:
      - api.md
      - reference/senn_fast.md
      - reference/rules.md
      - reference/jobs.md
      - reference/plots.md
      - reference/models.md
      - reference/datasets.md
      - reference/integrations.md
      - glossary.md
      - contributing.md
      - changelog.md
