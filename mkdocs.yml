site_name: pymc_mbml
site_description: A message-passing inference backend for PyMC

theme:
  name: readthedocs

nav:
  - Overview: index.md
  - Which models: models.md
  - The accuracy check: accuracy.md
  - New data: new-data.md
  - Skills from a quiz: skills.md
  - Limits: limits.md
  - Performance: performance.md
  - Coming from elsewhere: coming-from.md
  - API: api.md
  - Architecture: architecture.md
  - Adding a factor: new-factor.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
