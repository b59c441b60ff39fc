# One region: two leaders and three followers, before a MySQL server of your own.
# docs/deploy.md says which secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [leaders.yaml, followers.yaml, setup.yaml]
components: [server]
images:
  - { name: tao, newTag: 0.1.0 }
configMapGenerator:
  - { name: tao-cluster, files: [cluster.toml], options: { disableNameSuffixHash: true } }
