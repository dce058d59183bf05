site_name: Transom
theme: readthedocs
use_directory_urls: false
nav:
  - index.md
  - models.md
  - layouts.md
  - filters.md
  - prepared.md
  - guarantees.md
  - performance.md
  - frameworks.md
  - porting.md
  - curvature.md
  - deploying.md
  - legacy-keras.md
  - tiles.md
  - large-data.md
  - api.md
  - architecture.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_overloads: false
            docstring_options:
              warn_missing_types: false
