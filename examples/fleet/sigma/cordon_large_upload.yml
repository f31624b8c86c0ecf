title: Large Upload From a Cordon Session
id: 60249294-c5a7-407d-945e-cf812fe762a6
status: test
description: >-
  A session sent one host 32 MiB or more, in any number of connections. What an agent sends to its
  model does not count.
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
    unmapped.finding: large_upload
  condition: selection
falsepositives:
  - A release, a container image or a first push
level: medium
