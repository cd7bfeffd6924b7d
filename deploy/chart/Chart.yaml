apiVersion: v2
name: mountscope
description: Says why a CSI volume does not mount, and what to do about it
type: application
version: 0.3.0
appVersion: "0.3.0"
keywords: [csi, ebpf, storage, prometheus]
