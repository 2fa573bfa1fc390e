apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/budget.yaml
  - kubernetes/deployment.yaml
  - kubernetes/services.yaml
  - kubernetes/storage.yaml

labels:
  - pairs:
      app.kubernetes.io/name: authgr
    includeSelectors: true

images:
  - name: authgr
    newName: authgr # where you pushed the image
    newTag: gpu

configMapGenerator:
  - name: authgr
    files: [ab.toml, deny.txt]
    options:
      disableNameSuffixHash: true # an edit reaches running pods, and SIGHUP loads it
