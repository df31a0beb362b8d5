site_name: sparrec
site_description: Recommendations from an event log
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
extra_css: [tables.css]
markdown_extensions: [tables, fenced_code, { toc: { permalink: true } }]
hooks: [scripts/reference.py]
plugins: [search]
nav:
  - Start:
      - index.md
      - your-data.md
      - pictures-and-text.md
      - datasets.md
  - Choose a model:
      - auto.md
      - compare.md
      - tune.md
      - evaluation.md
      - simulation.md
  - Use it:
      - shop.md
      - new-items.md
      - store.md
      - export.md
      - sizing.md
      - devices.md
      - large-catalogues.md
      - spark.md
      - serving.md
      - deployment.md
  - The methods:
      - cog4rec.md
      - mfgan.md
      - lsic.md
      - lird.md
      - lara.md
      - models.md
      - rivals.md
      - speed.md
  - Look it up:
      - commands.md
      - limits.md
      - reference/options.md
      - reference/python.md
      - reference/settings.md
      - reference/http.md
  - Contribute:
      - architecture.md
      - contributing.md
