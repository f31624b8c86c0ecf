title: Attempt on a Lock of Cordon's Managed Policy
id: 089fb4a4-18c9-4e57-a784-c1bd8d99b39c
status: test
description: >-
  A flag or a settings file asked for something that the managed policy locks.
author: The Cordon project
date: 2026-12-30
logsource:
  product: cordon
  definition: The events of `cordon audit export --format ocsf`
detection:
  selection:
    metadata.product.name: Cordon
    unmapped.finding: lock_attempt
  condition: selection
falsepositives:
  - A settings file from before the lock
level: medium
