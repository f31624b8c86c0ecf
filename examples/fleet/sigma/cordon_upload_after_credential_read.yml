title: Upload After an Attempt on a Credential in a Cordon Session
id: 49599038-6a98-4e83-978f-8ee9df5dce08
status: test
description: >-
  A session tried to read a credential, and then sent an allowed host more than it received.
  Cordon correlates the two itself, so that the rule needs no correlation support.
author: The Cordon project
date: 2026-12-30
tags:
  - attack.exfiltration
  - attack.t1567
logsource:
  product: cordon
  definition: The events of `cordon audit export --format ocsf`
detection:
  selection:
    metadata.product.name: Cordon
    class_uid: 4001
    unmapped.finding: upload_after_credential_read
  condition: selection
falsepositives:
  - A push or a publish after a refused look at a credential
level: critical
