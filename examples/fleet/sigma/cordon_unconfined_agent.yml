title: Coding Agent Outside Cordon
id: e20d77ce-7186-40c8-b236-87e3060a4670
status: test
description: >-
  A known coding agent runs, or tried to run, outside every sandbox.
author: The Cordon project
date: 2026-12-30
tags:
  - attack.execution
  - attack.t1059
logsource:
  product: cordon
  definition: The events of `cordon audit export --format ocsf`
detection:
  selection:
    metadata.product.name: Cordon
    unmapped.finding: unconfined_agent
  condition: selection
falsepositives:
  - A user whom the rollout has not reached
level: high
