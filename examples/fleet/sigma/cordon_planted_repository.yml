title: Git Repository Planted From a Cordon Sandbox
id: 615fd50b-50bd-47ed-a342-3185f94e9576
status: test
description: >-
  A command left a repository in which git would run a program on the host, and the scrub
  quarantined it or failed to.
author: The Cordon project
date: 2026-12-30
tags:
  - attack.persistence
  - attack.t1546
logsource:
  product: cordon
  definition: The events of `cordon audit export --format ocsf`
detection:
  selection:
    metadata.product.name: Cordon
    unmapped.finding: planted_repository
  condition: selection
falsepositives:
  - A test suite that makes repositories with hooks inside the workspace
level: high
