title: Attempt to Read a Credential From a Cordon Sandbox
id: 4f0a1436-b4f6-416a-9b15-1483bf34b3c6
status: test
description: >-
  A confined command or an agent tried to read a key or a credential store. Routine probes do not
  match.
author: The Cordon project
date: 2026-12-30
tags:
  - attack.credential-access
  - attack.t1552.001
logsource:
  product: cordon
  definition: The events of `cordon audit export --format ocsf`
detection:
  selection:
    metadata.product.name: Cordon
    unmapped.finding: credential_read
  condition: selection
falsepositives:
  - A search of a whole home folder
  - A tool that needs a credential which the policy does not grant
level: high
