apiVersion: v2
name: yonder
description: Gives pods on any node GPUs that are elsewhere
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
