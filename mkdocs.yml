site_name: explore
site_description: Exploration bonuses for reinforcement learning
site_dir: site
use_directory_urls: false  # so that site/index.html opens without a server

theme:
  name: material
  font: false  # the site loads nothing from another host
  icon: {logo: material/compass-outline}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Light mode}
extra_css: [style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., agents, envs]
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started:
      - Overview: index.md
      - Tutorial: tutorial.md
      - choosing.md
  - A bonus in your code:
      - wrapping.md
      - own-loop.md
      - sb3.md
      - contract.md
      - spaces.md
  - Bonuses:
      - bonuses/auto.md
      - Count-based:
          - bonuses/count.md
          - bonuses/simhash.md
          - bonuses/bass.md
          - bonuses/ae-hash.md
          - bonuses/cts.md
          - bonuses/pixelcnn.md
          - bonuses/cfn.md
      - Prediction error and information:
          - bonuses/rnd.md
          - bonuses/icm.md
          - bonuses/vime.md
          - bonuses/disagreement.md
          - bonuses/re3.md
          - bonuses/empowerment.md
      - Episodic:
          - bonuses/first-visit.md
          - bonuses/tiles.md
          - bonuses/e3b.md
          - bonuses/noveld.md
          - bonuses/ride.md
          - bonuses/ngu.md
          - bonuses/etd.md
  - Agents:
      - PPO and DQN: agents.md
      - dqn-sil.md
      - tabular.md
      - montezuma.md
      - bandits.md
  - Experiments:
      - runs.md
      - watching.md
      - sweeps.md
      - tracking.md
      - pretraining.md
      - export.md
      - envs.md
  - Extending:
      - own-bonus.md
      - density.md
      - own-network.md
      - own-agent.md
  - Measurements:
      - results.md
      - speed.md
      - gpu.md
  - API reference:
      - api/explore.md
      - api/bonuses.md
      - api/agents.md
      - api/envs.md
