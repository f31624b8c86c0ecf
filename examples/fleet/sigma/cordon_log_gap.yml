title: Gap in a Cordon Log
id: e757f57e-9fb1-4f99-8795-0292e7f59cee
status: test
description: >-
  Events could not be logged, collected or delivered, or a log was cut or removed before it was
  forwarded.
author: The Cordon project
date: 2026-12-30
logsource:
  product: cordon
  definition: The events of `cordon audit export --format ocsf`
detection:
  selection:
    metadata.product.name: Cordon
    unmapped.finding: log_gap
  condition: selection
falsepositives:
  - A full disk
  - A restart of an optional collector
level: medium
