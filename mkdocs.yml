site_name: Transom
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
extra_css: [style.css]
use_directory_urls: false
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - coming-from.md
      - layouts.md
  - Tasks:
      - models.md
      - filters.md
      - tiles.md
      - large-data.md
      - prepared.md
      - curvature.md
      - porting.md
      - deploying.md
      - legacy-keras.md
  - Reference:
      - frameworks.md
      - platforms.md
      - guarantees.md
      - performance.md
      - benchmarks.md
      - api.md
  - Contributing:
      - architecture.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search:
      # Split code too, so that "medianBlur" finds `cv2.medianBlur(rgb, 5)`. Other dots stay,
      # or "torch.compile" would find every page with either word.
      separator: '[\s\-,:=()\[\]"/]+|\b(?:tr|cv2|ndimage|[Ff])\.'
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
