apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - { path: patch.yaml, target: { kind: StatefulSet } }
